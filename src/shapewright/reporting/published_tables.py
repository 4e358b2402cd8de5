"""The results published in the Diffusion-SDF and SDF-Diffusion papers."""

from shapewright.reporting.tables import Cell, Measurement, Table

COMPARABILITY_NOTE = (
    "These are ShapeNet results under the authors' protocols. Results on other data cannot be ranked against them."
)

TEXT_RESULTS = {  # IoU, Acc, CLIP-S, TMD
    "Liu et al. 2022": (0.160, 34.79, 29.94, 0.891),
    "AutoSDF, retrained": (0.187, 83.88, 29.10, 0.581),
    "Diffusion-SDF (UinU-Net)": (0.194, 88.56, 30.88, 0.169),
    "Plain U-Net": (0.187, 80.98, 29.35, 0.171),
    "Without in-out concatenation": (0.198, 83.91, 28.68, 0.181),
    "Without spatial attention": (0.194, 85.56, 30.82, 0.161),
}
SINGLE_CLASS_RESULTS = {  # MMD, COV and 1-NNA, each under CD and EMD
    ("airplane", "Training set"): (1.51, 2.33, 56.93, 57.43, 45.92, 47.40),
    ("airplane", "PointFlow"): (2.43, 1.67, 50.50, 52.97, 72.28, 62.50),
    ("airplane", "DPM"): (2.24, 1.64, 50.00, 52.23, 67.45, 63.37),
    ("airplane", "PVD"): (2.46, 1.55, 45.30, 53.96, 62.62, 52.72),
    ("airplane", "SDF-Diffusion"): (2.37, 1.49, 50.25, 55.20, 56.56, 48.14),
    ("car", "Training set"): (2.44, 1.28, 54.07, 52.34, 49.47, 50.53),
    ("car", "PointFlow"): (2.61, 1.39, 41.92, 41.92, 74.50, 71.90),
    ("car", "DPM"): (2.57, 1.39, 44.19, 41.92, 75.57, 71.90),
    ("car", "PVD"): (2.48, 1.30, 44.33, 48.33, 58.48, 51.13),
    ("car", "SDF-Diffusion"): (2.48, 1.28, 47.26, 52.47, 58.28, 53.20),
    ("chair", "Training set"): (8.05, 3.57, 54.95, 53.47, 52.88, 48.74),
    ("chair", "PointFlow"): (8.27, 4.21, 46.53, 49.63, 70.83, 74.74),
    ("chair", "DPM"): (7.65, 4.08, 47.86, 41.65, 66.40, 76.66),
    ("chair", "PVD"): (7.87, 3.56, 48.89, 50.37, 55.61, 53.03),
    ("chair", "SDF-Diffusion"): (8.00, 3.61, 49.78, 49.31, 53.69, 51.77),
}
MULTI_CLASS_RESULTS = {  # 1-NNA under CD and EMD, of PVD with labels, SDF-Diffusion and the training set
    "airplane": (67.20, 57.92, 70.79, 58.04, 45.92, 47.40),
    "bench": (62.43, 59.67, 60.22, 57.46, 53.31, 54.14),
    "cabinet": (62.10, 68.15, 62.74, 63.06, 47.13, 50.96),
    "car": (64.55, 57.89, 66.29, 55.81, 49.47, 50.53),
    "chair": (61.89, 59.40, 63.23, 59.33, 52.88, 48.74),
    "display": (61.47, 58.26, 44.50, 53.21, 51.83, 52.29),
    "lamp": (58.87, 61.04, 58.01, 56.28, 49.13, 51.95),
    "loudspeaker": (59.32, 57.45, 57.14, 54.76, 48.14, 52.17),
    "rifle": (61.39, 58.44, 60.54, 53.59, 50.00, 49.79),
    "sofa": (58.04, 54.57, 52.84, 50.63, 51.58, 47.32),
    "table": (62.41, 61.82, 55.76, 56.35, 49.71, 51.00),
    "telephone": (60.00, 55.71, 57.14, 54.76, 48.57, 50.95),
    "vessel": (59.59, 58.29, 59.84, 54.15, 51.55, 50.78),
    "mean": (61.48, 59.12, 59.16, 55.96, 49.94, 50.62),
}


def list_distance_columns(*names: str) -> list[str]:
    return [f"{name}, {distance}" for name in names for distance in ("CD", "EMD")]


def create_measurements(values: tuple[float, ...]) -> list[Cell]:
    return [Measurement(value, 3 if value < 1 else 2) for value in values]


def create_published_tables() -> list[Table]:
    return [
        Table(
            "published-text",
            "Published: Text2Shape chairs (Li et al. 2023, Tables 1 to 3)",
            COMPARABILITY_NOTE,
            ["Model", "IoU ↑", "Acc ↑", "CLIP-S ↑", "TMD ↓"],
            [[model, *create_measurements(values)] for model, values in TEXT_RESULTS.items()],
        ),
        Table(
            "published-one-class",
            "Published: one model per class (Shim et al. 2023, Table 1)",
            f"{COMPARABILITY_NOTE} The two MMDs of the airplane training set are as printed, and appear swapped.",
            ["Class", "Model", *list_distance_columns("MMD", "COV", "1-NNA")],
            [[*labels, *create_measurements(values)] for labels, values in SINGLE_CLASS_RESULTS.items()],
        ),
        Table(
            "published-all-classes",
            "Published: 1-NNA of one model for 13 classes (Shim et al. 2023, Table 2)",
            COMPARABILITY_NOTE,
            ["Class", *list_distance_columns("PVD", "SDF-Diffusion", "Training set")],
            [[name, *create_measurements(values)] for name, values in MULTI_CLASS_RESULTS.items()],
        ),
    ]
