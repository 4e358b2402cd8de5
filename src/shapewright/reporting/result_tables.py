"""Tables of a project's own scores, built from the JSON records in `reports/`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from shapewright.reporting.completion_figures import TASK_DESCRIPTIONS
from shapewright.reporting.tables import Cell, Measurement, Table

Record = Mapping[str, Any]


class Column(NamedTuple):
    header: str  # also the CSV column name, which is a stored name
    decimal_count: int


# Each dict maps metric keys to their columns.
PAPER_COLUMNS = {
    "iou": Column("IoU ↑", 3),
    "acc": Column("Acc ↑", 1),
    "clip_s": Column("CLIP-S ↑", 2),
    "tmd": Column("TMD ↓", 3),
}
SHUFFLED_COLUMNS = {
    "shuffled_iou": Column("IoU, prompts shuffled", 3),
    "shuffled_clip_s": Column("CLIP-S, prompts shuffled", 2),
    "shuffled_tmd": Column("TMD, prompts shuffled", 3),
}
KID_COLUMNS = {"kid": Column("KID ↓", 1), "training_kid": Column("KID of training shapes", 1)}
QUALITY_COLUMNS = {
    "attribute_acc": Column("Attributes obeyed ↑", 1),
    "attribute_acc_shuffled": Column("With prompts shuffled", 1),
    "one_piece": Column("One piece ↑", 1),
    "intact": Column("Intact ↑", 1),
    "copies": Column("Copies (real: 5)", 1),
}
SUPERRES_COLUMNS = {
    "iou": PAPER_COLUMNS["iou"],
    "baseline_iou": Column("Trilinear", 3),
    "error_removed": Column("Error removed, % ↑", 1),
    "damaged_iou": Column("IoU from damaged grids ↑", 3),
    "damaged_baseline_iou": Column("Trilinear from damaged grids", 3),
}
SURFACE_COLUMNS = {
    "normal_acc": Column("Normals within 5°, % ↑", 1),
    "edge_fscore": Column("F-score of sharp edges ↑", 3),
}
SURFACE_LABELS = {
    "final": "The model's meshes",
    "unrefined": "Without refinement",
    "direct": "Voxelized directly",
    "shuffled": "The model's meshes, sources shuffled",
}
COMPLETION_COLUMNS = {
    "iou": PAPER_COLUMNS["iou"],
    "baseline_iou": Column("Nearest training shape", 3),
    "missing_iou": Column("IoU of the missing half ↑", 3),
    "baseline_missing_iou": Column("The nearest shape's", 3),
    "known_iou": Column("IoU of the kept half ↑", 3),
    "on_input": Column("Points on the result, % ↑", 1),
    "one_piece": QUALITY_COLUMNS["one_piece"],
    "intact": QUALITY_COLUMNS["intact"],
    "placement_error": Column("Default placement's error, % ↓", 1),
}
EDITING_COLUMNS = {
    "attribute_acc": QUALITY_COLUMNS["attribute_acc"],
    "distance_weaker": Column("Weaker", 3),
    "distance": Column("Distance from the source", 3),
    "distance_stronger": Column("Stronger", 3),
    "distance_fresh": Column("A fresh sample", 3),
    "one_piece": QUALITY_COLUMNS["one_piece"],
    "intact": QUALITY_COLUMNS["intact"],
}
SET_HEADERS = [
    "Model",
    "Category",
    "Distance",
    "Shapes",
    "Samples",
    "References",
    "Points",
    "MMD ↓",
    "COV ↑",
    "1-NNA (ideal: 50)",
]
VARIANT_LABELS = {
    "full": "UinU-Net",
    "plain_unet": "Plain U-Net",
    "no_concat": "Without in-out concatenation",
    "no_attention": "Without spatial attention",
}
SOURCE_LABELS = {"generated": "Generated", "training": "Training set"}
SOURCE_NOTE = "The references are points on the source geometry. Samples and training shapes are meshed from grids."
INTERVAL_NOTE = "Values in brackets are 95% confidence intervals."


def create_score_table(
    name: str, title: str, note: str, scores_by_label: Mapping[str, Record], columns: Mapping[str, Column]
) -> Table:
    """Return a table with one row per label. A missing or null metric is an empty cell."""
    rows = [
        [label, *(Measurement.from_record(scores.get(key), column.decimal_count) for key, column in columns.items())]
        for label, scores in scores_by_label.items()
    ]
    headers = ["Shapes", *(column.header for column in columns.values())]
    return Table(name, title, f"{note} {INTERVAL_NOTE}", headers, rows)


def create_set_row(model_name: str, record: Record) -> list[Cell]:
    return [
        model_name,
        "all" if record["category"] is None else record["category"] or "(none)",
        record["distance"].upper(),
        SOURCE_LABELS[record["source"]],
        record["samples"],
        record["references"],
        record["points"],
        Measurement.from_record(record["mmd"], 2),
        Measurement.from_record(record["cov"], 1),
        Measurement.from_record(record["nna"], 1),
    ]


def create_set_table(
    name: str, title: str, note: str, set_records: Mapping[str, Record], by_category: bool
) -> Iterator[Table]:
    """Yield one table, or none if all `set_records` are empty. They are keyed by model and share one protocol."""
    protocol = next((set_record["protocol"] for set_record in set_records.values() if set_record), None)
    if protocol is None:
        return
    rows = [
        create_set_row(model_name, record)
        for model_name, set_record in set_records.items()
        for record in sorted(set_record.get("scores", ()), key=lambda record: record["category"] or "")
        if (record["category"] is not None) == by_category
    ]
    definitions = " ".join(
        f"{distance['definition']}; MMD × {distance['mmd_scale']}." for distance in protocol["distances"].values()
    )
    note = (
        f"{definitions} The training set's row is the mean over {protocol['training_draws']} random subsets, and "
        f"shows what real shapes score. {note} {INTERVAL_NOTE}"
    )
    yield Table(name, title, note, SET_HEADERS, rows)


def create_kid_table(name: str, title: str, records: Mapping[str, Record], sample_key: str) -> Iterator[Table]:
    """Yield one table, or none if no model has a kernel distance. `records` are keyed by model."""
    protocols = {model_name: record["protocol"]["kid"] for model_name, record in records.items()}
    scores = {
        f"{model_name} ({protocol['shapes']})": records[model_name][sample_key]
        for model_name, protocol in protocols.items()
        if protocol
    }
    if protocol := next(filter(None, protocols.values()), None):
        note = (
            f"The kernel distance × {protocol['scale']} between CLIP features of {len(protocol['azimuths'])} views, "
            "against held-out shapes. Each row label includes the number of shapes in each set."
        )
        yield create_score_table(name, title, note, scores, KID_COLUMNS)


def create_text_tables(evaluation: Record) -> Iterator[Table]:
    """`evaluation` is the content of evaluation.json."""
    protocol = evaluation["protocol"]
    scores = {"Text model": evaluation["text"], "Real held-out shapes": evaluation["real"]}
    count_note = (
        f"One sample per seed for each of {protocol['prompts']} prompts of the {protocol['split']} split. "
        f"Seeds: {protocol['seed_count']}."
    )
    note = (
        f"{count_note} CLIP-S uses {protocol['clip_s']['shapes']} prompts, and TMD {protocol['tmd']['prompts']} "
        "prompts with ten samples each. IoU and TMD use solid voxels at 32³. Prompts are shuffled within each "
        "category. For real shapes, IoU and TMD compare different shapes of one category; on the built-in dataset, "
        "TMD uses shapes that have every attribute value in the prompt."
    )
    title = "Text to shape (Diffusion-SDF, Table 1)"
    yield create_score_table("text", title, note, scores, PAPER_COLUMNS | SHUFFLED_COLUMNS)

    title = "Attribute accuracy, mesh validity and memorization"
    note = f"{count_note} In percent, without postprocessing. Prompts are shuffled within each category."
    yield create_score_table("soundness", title, note, scores, QUALITY_COLUMNS)
    yield from create_kid_table("kid", "Rendered views of the text model", {"text": evaluation}, "text")

    title, set_records = "Set metrics of the text model", {"text": evaluation["sets"]}
    note = "Samples can outperform it, because their prompts describe the references."
    yield from create_set_table("sets", title, note, set_records, by_category=False)
    yield from create_set_table("sets-by-category", f"{title}, by category", note, set_records, by_category=True)
    title, set_records = f"{title}, against the source shapes", {"text": evaluation["source_sets"]}
    yield from create_set_table("sets-source", title, f"{note} {SOURCE_NOTE}", set_records, by_category=False)


def create_autoencoder_table(evaluation: Record) -> Iterator[Table]:
    """`evaluation` is the content of evaluation.json. Nothing is yielded if it has no autoencoder scores."""
    if scores := evaluation.get("autoencoder"):
        protocol, columns = evaluation["protocol"], {"iou": PAPER_COLUMNS["iou"]}
        note = f"{protocol['autoencoder_shapes']} shapes of the {protocol['split']} split, at 64³."
        yield create_score_table("autoencoder", "Autoencoder", note, {"Reconstructions": scores}, columns)


def create_ablation_tables(ablation: Record) -> Iterator[Table]:
    """`ablation` is the content of ablation.json, which is empty if the ablation is disabled."""
    if not ablation:
        return
    note = f"Each variant was trained for {ablation['steps']} steps and scored like the text model."
    columns = PAPER_COLUMNS | {key: QUALITY_COLUMNS[key] for key in ("attribute_acc", "one_piece", "intact")}
    for name, title, variants in (
        ("ablation-architecture", "UinU-Net versus U-Net (Diffusion-SDF, Table 2)", ["plain_unet", "full"]),
        ("ablation-inner", "Inner network (Diffusion-SDF, Table 3)", ["no_concat", "no_attention", "full"]),
    ):
        scores = {VARIANT_LABELS[variant]: ablation["scores"][variant] for variant in variants}
        yield create_score_table(name, title, note, scores, columns)


def create_voxel_tables(cascade: Record) -> Iterator[Table]:
    """`cascade` is the content of cascade.json. Nothing is yielded if it has no voxel model."""
    if not (records := cascade.get("runs")):
        return
    protocol = cascade["protocol"]
    note = f"At {protocol['resolution']}³, on the {protocol['split']} split, with the seeds {protocol['seeds']}."
    set_records = {name: record["sets"] for name, record in records.items()}
    yield from create_set_table("cascade", "Cascade (SDF-Diffusion, Table 1)", note, set_records, by_category=False)

    title = "Cascade against the source shapes"
    set_records = {name: record["source_sets"] for name, record in records.items()}
    yield from create_set_table("cascade-source", title, f"{note} {SOURCE_NOTE}", set_records, by_category=False)

    title = "Cascade by category (SDF-Diffusion, Table 2)"
    set_records = {
        name: record["sets"] for name, record in records.items() if len(record["protocol"]["categories"]) > 1
    }
    yield from create_set_table("cascade-by-category", title, note, set_records, by_category=True)

    scores: dict[str, Record] = {}
    for name, record in records.items():
        scores |= {name: record["scores"], f"{name}: real held-out shapes": record["real"]}
    columns = {key: QUALITY_COLUMNS[key] for key in ("one_piece", "intact", "copies")}
    title, note = "Mesh validity and memorization of the cascade", f"{note} In percent, without postprocessing."
    yield create_score_table("cascade-soundness", title, note, scores, columns)
    yield from create_kid_table("cascade-kid", "Rendered views of the cascade", records, "scores")


def create_superres_table(cascade: Record) -> Iterator[Table]:
    """`cascade` is the content of cascade.json. Nothing is yielded if no super-resolution model was scored."""
    scores = {
        f"{record['protocol']['shapes']} from {int(resolution) // 2}³ to {resolution}³": record["scores"]
        for resolution, record in cascade.get("superres", {}).items()
        if record
    }
    if scores:
        note = (
            "Upsampled held-out shapes against their ground-truth grids. Trilinear upsampling uses the iso-level that "
            "is best on these shapes. Damaged coarse grids have the degradation that training applies."
        )
        yield create_score_table("superres", "Super-resolution", note, scores, SUPERRES_COLUMNS)


def create_surface_table(surfaces: Record) -> Iterator[Table]:
    """`surfaces` is the content of surfaces.json, which is empty if there were no meshes to score."""
    if surfaces:
        protocol = surfaces["protocol"]
        note = (
            f"{protocol['shapes']} meshes of the {protocol['split']} split, through {protocol['path']} to "
            f"{protocol['resolution']}³. Direct voxelization at that resolution involves no network."
        )
        scores = {SURFACE_LABELS[variant]: scores for variant, scores in surfaces["scores"].items()}
        yield create_score_table("surfaces", "Surface sharpness", note, scores, SURFACE_COLUMNS)


def create_completion_tables(completion: Record) -> Iterator[Table]:
    """`completion` is the content of completion.json. Each row label includes the number of shapes."""

    def select_scores(*tasks: str) -> dict[str, Record]:
        return {
            f"{TASK_DESCRIPTIONS[task][0]} ({completion[task]['shapes']})": completion[task]["scores"]
            for task in tasks
            if task in completion
        }

    note = "One sample per held-out shape, without postprocessing. Model and baseline get the ground-truth placement."
    scores = select_scores("text", "voxels", "points")
    yield create_score_table("completion", "Completion", note, scores, COMPLETION_COLUMNS)

    title = "Editing, and attribute accuracy of completion"
    note = "One sample per held-out shape and prompt, without postprocessing. Distance is 1 − IoU."
    yield create_score_table("editing", title, note, select_scores("edit", "legs"), EDITING_COLUMNS)
