"""Generate the built-in dataset and write it as ordinary files, which the pipeline then reads like any user data."""

import csv
import itertools
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
from numpy.typing import NDArray

from shapewright.datasets.furniture.augmentation import sample_augmented_captions
from shapewright.datasets.furniture.beds import BED, BUNK_BED
from shapewright.datasets.furniture.captions import CaptionGenerator
from shapewright.datasets.furniture.chairs import CHAIR, LOUNGE_CHAIR
from shapewright.datasets.furniture.lamps import LAMP
from shapewright.datasets.furniture.primitives import Points, triangulate_parts
from shapewright.datasets.furniture.schema import AttributeValues, Category
from shapewright.datasets.furniture.seating import BENCH, OTTOMAN, SOFA, STOOL
from shapewright.datasets.furniture.storage import CABINET, DESK, SHELF
from shapewright.datasets.furniture.tables import TABLE
from shapewright.runtime.progress import Progress, ignore_progress, track_progress

CATEGORIES = (CHAIR, TABLE, SOFA, BED, LAMP, SHELF)
EXTRA_CATEGORIES = (CABINET, LOUNGE_CHAIR, STOOL, DESK, BENCH, OTTOMAN, BUNK_BED)  # without attribute checker rules
SPLIT_CYCLE = ("train", "val", "test", *["train"] * 7)  # the splits of consecutive shapes of a category
HELD_OUT_PERIOD = 3  # every third val and test shape has a held-out combination

_PLY_HEADER = """\
ply
format binary_little_endian 1.0
element vertex {vertex_count}
property float x
property float y
property float z
element face {face_count}
property list uchar ushort vertex_indices
end_header
"""


@dataclass(frozen=True)
class FurnitureMesh:
    """One shape of the built-in dataset, in meters, with the floor at y = 0."""

    id: str
    category: Category
    split: str
    attributes: AttributeValues
    vertices: Points
    faces: NDArray[np.int64]


def generate_furniture(count: int, seed: int, everyday: bool = False) -> Iterator[FurnitureMesh]:
    """Yield the first `count` shapes, with the categories interleaved. `everyday` adds `EXTRA_CATEGORIES`."""
    categories = CATEGORIES + EXTRA_CATEGORIES if everyday else CATEGORIES
    streams = [
        _generate_category(category, np.random.default_rng([seed, index])) for index, category in enumerate(categories)
    ]
    return itertools.islice(itertools.chain.from_iterable(zip(*streams, strict=True)), count)


def write_catalogue(
    output_directory: Path, count: int, seed: int, progress: Progress = ignore_progress, everyday: bool = False
) -> None:
    """Write meshes.zip, captions.csv, splits.csv, attributes.csv and mentions.csv. The bytes are deterministic.

    `everyday` adds `EXTRA_CATEGORIES`, and augmented captions for the training shapes.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    generators = {category.name: CaptionGenerator(category, seed) for category in CATEGORIES + EXTRA_CATEGORIES}
    rng = Random(seed)
    caption_rows, split_rows, attribute_rows = [], [], []
    with zipfile.ZipFile(output_directory / "meshes.zip", "w") as archive:
        for mesh in track_progress(generate_furniture(count, seed, everyday), count, "Building furniture", progress):
            entry = zipfile.ZipInfo(f"{mesh.category.name}/{mesh.id}.ply")  # has a fixed timestamp, 1980-01-01
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, _encode_ply(mesh), zipfile.ZIP_DEFLATED, compresslevel=1)
            captions = generators[mesh.category.name].sample_captions(mesh.attributes, mesh.split != "train", rng)
            if everyday and mesh.split == "train":
                captions += sample_augmented_captions(mesh.category, mesh.attributes, rng)
            caption_rows += [(mesh.id, caption) for caption in captions]
            split_rows.append((mesh.id, mesh.split))
            attribute_rows += [(mesh.id, attribute, value) for attribute, value in mesh.attributes.items()]
    mention_rows = [
        (caption, category.name, attribute, value)
        for category in CATEGORIES
        for caption, mention in generators[category.name].mentions.items()
        for attribute, value in mention
    ]
    _write_csv(output_directory / "captions.csv", ("id", "caption"), caption_rows)
    _write_csv(output_directory / "splits.csv", ("id", "split"), split_rows)
    _write_csv(output_directory / "attributes.csv", ("id", "attribute", "value"), attribute_rows)
    _write_csv(output_directory / "mentions.csv", ("caption", "category", "attribute", "value"), mention_rows)


def _generate_category(category: Category, rng: np.random.Generator) -> Iterator[FurnitureMesh]:
    combination_cycles = {
        (split, held_out): _cycle_shuffled(category.list_combinations(held_out and bool(category.held_out)), rng)
        for split in SPLIT_CYCLE
        for held_out in (False, True)
    }
    for shape_index in itertools.count():
        cycle_index, split_index = divmod(shape_index, len(SPLIT_CYCLE))
        split = SPLIT_CYCLE[split_index]
        attributes = next(combination_cycles[split, split != "train" and cycle_index % HELD_OUT_PERIOD == 0])
        parts, meters_per_unit = category.build_parts(attributes, rng)
        vertices, faces = triangulate_parts(parts)
        shape_id = f"{category.name}_{shape_index:04d}"
        yield FurnitureMesh(shape_id, category, split, attributes, vertices * meters_per_unit, faces)


def _cycle_shuffled(combinations: Sequence[AttributeValues], rng: np.random.Generator) -> Iterator[AttributeValues]:
    """Yield `combinations` indefinitely, reshuffled on each pass, so that all are equally frequent."""
    while True:
        yield from (combinations[index] for index in rng.permutation(len(combinations)))


def _encode_ply(mesh: FurnitureMesh) -> bytes:
    faces = np.empty(len(mesh.faces), dtype=[("index_count", "u1"), ("indices", "<u2", 3)])
    faces["index_count"], faces["indices"] = 3, mesh.faces
    header = _PLY_HEADER.format(vertex_count=len(mesh.vertices), face_count=len(faces))
    return header.encode() + mesh.vertices.astype("<f4").tobytes() + faces.tobytes()


def _write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([columns, *rows])
