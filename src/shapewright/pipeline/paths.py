"""The paths of a project, relative to its root. dvc.yaml lists the same paths."""

from pathlib import Path

PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")
SPLIT_ASSIGNMENTS = Path("splits.lock")  # persists across reruns, and belongs in git
DATASET_REVISIONS = Path("revisions.lock")  # pinned Hugging Face dataset commits; it persists and belongs in git too
CACHE = Path(".cache")  # persists across reruns; not tracked by DVC, and safe to delete
CHECKPOINTS = CACHE / "checkpoints"
PINS = Path("pins")
MANIFEST = PINS / "files.json"  # the digest of each file that `init` or `update` wrote
BACKUPS = Path("backups")  # of user files that a command replaced

INPUTS = Path("data/inputs")
SOURCE = Path("data/source")
MENTIONS = SOURCE / "mentions.csv"
ATTRIBUTES = SOURCE / "attributes.csv"
MESH_ARCHIVE = Path("data/catalog/meshes.zip")
SHAPES = Path("data/catalog/shapes.json")
CAPTIONS = Path("data/catalog/captions.json")
NEAR_DUPLICATES = Path("data/catalog/twins.json")
CATALOG_SKIPPED = Path("data/catalog/skipped.json")
GRIDS = Path("data/grids.zarr")
GRIDS_SKIPPED = Path("data/grids-skipped.json")
EMBEDDINGS = Path("data/embeddings.zarr")
LONG_CAPTIONS = Path("data/long-captions.json")
AUTOENCODER = Path("data/autoencoder/network")
LATENTS = Path("data/latents.zarr")
TEXT = Path("data/text/network")
CLASSIFIER = Path("data/classifier/network")
MODEL = Path("data/model")
SAMPLES = Path("data/samples.zarr")
NEAREST = Path("data/nearest.json")
ABLATION = Path("data/ablation")
CASCADE = Path("data/cascade")  # a directory for each voxel model and each super-resolution model
CASCADE_SAMPLES = Path("data/cascade-samples")
CASCADE_NEAREST = Path("data/cascade-nearest")
PLACER = Path("data/placer/network")
REFINER = Path("data/refiner/network")
COMPLETION = Path("data/completion")  # a directory for each mode
COMPLETION_IMAGES = Path("data/completion-sheets")

SOURCE_MODEL_DIGESTS = Path("data/origins")
INITIAL_WEIGHTS = Path("data/starts")  # a directory for each kind of network, with any initial weights
LATENT_SPACE_DIGEST = INITIAL_WEIGHTS / "text/autoencoder.digest"  # of the autoencoder those weights were trained with
FORECAST = Path("data/forecast")  # constant: it only orders its stage before the long ones

REPORTS = Path("reports")
CURVES = REPORTS / "curves"
CASCADE_CURVES = CURVES / "cascade"
METRICS = REPORTS / "metrics"
TABLES = REPORTS / "tables"
FIGURES = REPORTS / "figures"
EVALUATION = REPORTS / "evaluation.json"
ABLATION_RESULTS = REPORTS / "ablation.json"
CASCADE_RESULTS = REPORTS / "cascade.json"
COMPLETION_RESULTS = REPORTS / "completion.json"
SURFACE_RESULTS = REPORTS / "surfaces.json"
DATA_REPORT = REPORTS / "data"
PAGE = REPORTS / "index.html"
