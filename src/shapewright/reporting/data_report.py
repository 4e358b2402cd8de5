"""Tables and figures that describe the dataset. They need no trained model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from shapewright.config.networks import AUTOENCODER_RESOLUTION
from shapewright.datasets.captioning.table import MODEL_SOURCE, NO_CAPTION, select_generated_captions
from shapewright.datasets.shapes import ShapeStore, interleave_categories
from shapewright.datasets.stores import read_records
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.reporting.figures import FigureWriter, render_stored_shapes
from shapewright.reporting.images import ReportFigure, render_shape
from shapewright.reporting.page import write_page
from shapewright.reporting.shape_gallery import create_orientation_table, write_gallery
from shapewright.reporting.tables import Table
from shapewright.runtime.progress import Progress, track_progress

SPLITS = ["train", "val", "test"]
MAX_RENDERED_SHAPE_COUNT = 64
MAX_RENDERED_PAIR_COUNT = 8
MAX_ROW_COUNT = 200


def create_list_table(
    name: str, title: str, columns: list[str], rows: pd.DataFrame, max_row_count: int | None = MAX_ROW_COUNT
) -> Table:
    return Table(name, title, f"{len(rows)} in total.", columns, rows[:max_row_count].to_numpy().tolist())


def create_skipped_table(paths: Sequence[Path]) -> Table:
    """List every skipped input with its reason. Each of `paths` is a JSON table of `name` and `reason`."""
    rows = pd.concat([read_records(path) for path in paths])
    return create_list_table("skipped", "Skipped meshes, duplicates and rows", ["What", "Why"], rows, None)


def create_count_table(shapes: pd.DataFrame, captions: pd.DataFrame) -> Table:
    """Count `shapes` by category and split, and their user-provided `captions`."""
    shapes = shapes.assign(captions=shapes["id"].map(captions.query("given")["id"].value_counts()).fillna(0))
    groups = [*((category or "(none)", group) for category, group in shapes.groupby("category")), ("all", shapes)]
    rows = [
        [label, *(int((group["split"] == split).sum()) for split in SPLITS), int(group["captions"].sum())]
        for label, group in groups
    ]
    note = "Number of shapes per split, and number of captions."
    return Table("data", "Dataset", note, ["Category", *SPLITS, "Captions"], rows)


def create_generated_caption_table(captions: pd.DataFrame) -> Table:
    """List the generated `captions`. The CSV file of this table is valid as `data.files.captions`."""
    generated = select_generated_captions(captions)
    model_labeled_count = generated["id"][generated["source"] == MODEL_SOURCE].nunique()
    note = (
        f"{len(generated)} for {generated['id'].nunique()} shapes, of which {model_labeled_count} are model-labelled."
    )
    return Table("captions", "Generated captions", note, list(generated.columns), generated.to_numpy().tolist())


def format_correction_hint(csv_path: Path) -> str:
    return (
        f"To correct them, copy {csv_path.as_posix()} to the project root, edit the copy, and add "
        f"`captions: {csv_path.name}` to data.files in params.yaml. If you have a captions table, add the corrected "
        f'rows to it instead. The caption "{NO_CAPTION}" removes the generated captions of its shape.'
    )


@dataclass(frozen=True)
class DataReport:
    store: ShapeStore
    captions: pd.DataFrame  # id, caption, given, source
    near_duplicates: pd.DataFrame  # id, twin
    truncated_captions: pd.DataFrame  # id, caption: those longer than CLIP's context
    skipped_table: Table

    @property
    def duplicate_pairs(self) -> list[list[str]]:
        """The id pairs of `near_duplicates`, without those in which a shape could not be voxelized."""
        is_stored = self.near_duplicates.isin(set(self.store.table["id"])).all(axis=1)
        return self.near_duplicates[is_stored].to_numpy().tolist()

    def create_near_duplicate_table(self) -> Table:
        """Pairs that cross splits come first, since they leak data into the evaluation."""
        splits = self.store.table.set_index("id")["split"]
        rows = [[first, splits[first], second, splits[second]] for first, second in self.duplicate_pairs]
        rows.sort(key=lambda row: (row[1] == row[3], row[1] == "train"))
        note = f"{len(rows)} shapes have a near-duplicate."
        if leaked_count := sum(split not in ("train", other_split) for _, split, _, other_split in rows):
            note += (
                f" The user-provided splits separate {leaked_count} held-out shapes from their near-duplicates, "
                "which inflates the scores."
            )
        columns = ["Shape", "Split", "Near", "Its split"]
        return Table("near-duplicates", "Near-duplicates", note, columns, rows[:MAX_ROW_COUNT])

    def create_warning_tables(self) -> list[Table]:
        """Return one table per type of data problem."""
        shapes = self.store.table
        captioned_ids = {*self.captions.query("given")["id"], *select_generated_captions(self.captions)["id"]}
        uncaptioned = shapes[~shapes["id"].isin(captioned_ids)][["id", "category"]]
        return [
            self.skipped_table,
            self.create_near_duplicate_table(),
            create_list_table("uncaptioned", "Shapes with no caption", ["Shape", "Category"], uncaptioned),
            create_list_table(
                "long-captions", "Captions truncated by CLIP", ["Shape", "Caption"], self.truncated_captions
            ),
        ]

    def write_figures(self, output_directory: Path, progress: Progress) -> Iterator[ReportFigure]:
        writer, table = FigureWriter(output_directory, self.store), self.store.table
        shapes = interleave_categories(table)[:MAX_RENDERED_SHAPE_COUNT].sort_values("category", kind="stable")
        tsdfs = read_tsdfs(self.store, AUTOENCODER_RESOLUTION, shapes)
        images = [render_shape(tsdf) for tsdf in track_progress(tsdfs, len(shapes), "Rendering shapes", progress)]
        note = "Voxelized as for training. They should be upright and face you, slightly to the left."
        yield from writer.write_figure("shapes", "Example shapes", note, images, shapes["id"])

        rows_by_id = table.reset_index(names="row").set_index("id")["row"]
        pairs = list(dict.fromkeys(tuple(sorted(pair)) for pair in self.duplicate_pairs))[:MAX_RENDERED_PAIR_COUNT]
        shapes = table.loc[[rows_by_id[shape_id] for pair in pairs for shape_id in pair]]
        images = render_stored_shapes(self.store, shapes)
        yield from writer.write_figure("near-duplicates", "Near-duplicates", "In pairs.", images, shapes["id"])

    def write_files(self, output_directory: Path, progress: Progress) -> None:
        """Write the tables, the figures, the gallery and index.html, and print a line for each type of problem."""
        warning_tables = self.create_warning_tables()
        count_table = create_count_table(self.store.table, self.captions)
        orientation_table = create_orientation_table(self.store.table)
        caption_table = create_generated_caption_table(self.captions)
        if caption_table.rows:
            hint = format_correction_hint(output_directory / f"{caption_table.name}.csv")
            caption_table = replace(caption_table, note=f"{caption_table.note} {hint}")
        for table in (count_table, orientation_table, caption_table, *warning_tables):
            table.write_files(output_directory)
        truncated_tables = [
            replace(table, rows=table.rows[:MAX_ROW_COUNT]) for table in (orientation_table, caption_table)
        ]
        tables = [count_table, *truncated_tables, *warning_tables]
        links = {f"All {len(self.store.table)} shapes": write_gallery(output_directory, self.store, progress)[0]}
        figures, page_path = list(self.write_figures(output_directory, progress)), output_directory / "index.html"
        write_page(page_path, "Shapewright data report", {"Shapes": figures, "Tables": tables}, links=links)
        for table in (caption_table, *warning_tables):
            if table.rows:
                print(f"{table.title}: {table.note}")
        print(f"Wrote the data report to {page_path}.")
