"""Score the orientation estimate on real sets, aligned and with 40% of the shapes rotated at random.

python -m benchmarks.orientation CC0_DIRECTORY PC15K_CHAIRS SWEETHOME_DIRECTORY [--tuning-only] [--cache DIRECTORY]

CC0_DIRECTORY is as for benchmarks/up_prior.py, and PC15K_CHAIRS is ShapeNetCore.v2.PC15k/03001627. The up prior is
trained on none of these sets. The constants of the estimate were chosen on the tuning sets, and on box proxies of
PartNet. Each shape is read once: rotating a shape permutes its descriptor. A result counts as correct if it equals a
correct one within the tolerance for near-duplicates, as for a cylinder that is upside down.
"""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import typer
from safetensors.numpy import load_file, save_file

from benchmarks.timing import print_header, print_row
from shapewright.datasets.duplicates import PROBES_PER_SIDE, TOLERANCE
from shapewright.datasets.ingestion import normalize_entry
from shapewright.datasets.orientation.descriptors import ShapeDescriptor, describe_shape
from shapewright.datasets.orientation.estimation import estimate_orientations
from shapewright.datasets.orientation.inference import PRODUCTS, UP_INDICES, Y_UP
from shapewright.datasets.orientation.neighbors import PERMUTATIONS
from shapewright.datasets.sources import MeshEntry, list_meshes, list_sweethome_meshes
from shapewright.geometry.orientation import list_cell_permutations
from shapewright.runtime.cache import compute_digest
from shapewright.runtime.fingerprint import compute_fingerprint

RESULTS_PATH = Path(__file__).parents[1] / "reports/benchmarks/orientation.json"
ROTATED_FRACTION = 0.4
TRIAL_COUNT = 10
SCALING_SHAPE_COUNT = 20_000
SIGNATURE_PERMUTATIONS = list_cell_permutations(PROBES_PER_SIDE)


class ShapeSet(NamedTuple):
    name: str
    entries: Sequence[MeshEntry]
    has_front: bool


class DescribedShape(NamedTuple):
    descriptor: ShapeDescriptor
    is_symmetry: np.ndarray  # (24,): whether each rotation leaves the shape unchanged


def list_pack(cc0_directory: Path, pack: str, pattern: str = "") -> list[MeshEntry]:
    """List the models of a pack whose names start with `pattern`, as in a flat directory."""
    entries = list_meshes(cc0_directory / "packs" / pack / "models")
    return [replace(entry, category="") for entry in entries if re.match(pattern, entry.id)]


def list_tuning_sets(cc0_directory: Path, chair_directory: Path) -> list[ShapeSet]:
    characters = [
        entry for pack in ("mini", "blocky") for entry in list_pack(cc0_directory, f"kenney-{pack}-characters", "char")
    ]
    return [
        ShapeSet("ShapeNet training chairs", list_meshes(chair_directory / "train")[:200], True),
        ShapeSet("Kenney trains", list_pack(cc0_directory, "kenney-train-kit", "train_(?!connector)"), True),
        ShapeSet("Kenney characters", characters, True),
        ShapeSet("Kenney blasters", list_pack(cc0_directory, "kenney-blaster-kit", "blaster"), True),
        ShapeSet("Poly Haven furniture, mixed", list_pack(cc0_directory, "polyhaven-furniture"), False),
        ShapeSet("Kenney furniture, mixed", list_pack(cc0_directory, "kenney-furniture-kit"), False),
        ShapeSet("Kenney food, mixed", list_pack(cc0_directory, "kenney-food-kit"), False),
        ShapeSet("Kenney graveyard, mixed", list_pack(cc0_directory, "kenney-graveyard-kit"), False),
    ]


def list_test_sets(cc0_directory: Path, chair_directory: Path, sweethome_directory: Path) -> list[ShapeSet]:
    cars = list_pack(cc0_directory, "kenney-car-kit", "(?!box|cone|debris|wheel)")
    watercraft = list_pack(cc0_directory, "kenney-watercraft-kit", "boat|ship")
    pets = list_pack(cc0_directory, "kenney-cube-pets")
    spacecraft = list_pack(cc0_directory, "kenney-space-kit", "craft")
    sweethome = list_sweethome_meshes(sweethome_directory)

    def select_sweethome(*categories: str) -> list[MeshEntry]:
        return [entry for entry in sweethome if entry.category in categories]

    return [
        ShapeSet("ShapeNet val chairs", list_meshes(chair_directory / "val"), True),
        ShapeSet("Kenney cars", cars, True),
        ShapeSet("Kenney watercraft", watercraft, True),
        ShapeSet("Kenney pets", pets, True),
        ShapeSet("Kenney spacecraft", spacecraft, True),
        ShapeSet("Sweet Home 3D seats", select_sweethome("chair", "armchair", "sofa"), True),
        ShapeSet("Sweet Home 3D tables", select_sweethome("table"), False),
        ShapeSet("Kenney vehicles and pets, mixed", cars + watercraft + pets + spacecraft, True),
        ShapeSet("Sweet Home 3D, mixed", sweethome, False),
    ]


def describe_entry(entry: MeshEntry, cache_directory: Path) -> DescribedShape:
    """Describe `entry` in its known orientation. The cache key includes the code of the descriptor."""
    path = cache_directory / compute_digest(entry.root, entry.name, entry.id)
    if not path.exists():
        row, content = normalize_entry(entry)
        signature = np.asarray(row["signature"], int).ravel()
        is_symmetry = np.abs(signature[SIGNATURE_PERMUTATIONS] - signature).max(axis=1) <= TOLERANCE
        save_file({"is_symmetry": is_symmetry, **describe_shape(content)._asdict()}, path)
    arrays = load_file(path)
    is_symmetry = arrays.pop("is_symmetry")
    return DescribedShape(ShapeDescriptor(**arrays), is_symmetry)


def rotate_descriptor(descriptor: ShapeDescriptor, rotation: int) -> ShapeDescriptor:
    up_indices = UP_INDICES[PRODUCTS[::4, rotation]]
    return ShapeDescriptor(descriptor.density_grid[PERMUTATIONS[rotation]], descriptor.up_log_probabilities[up_indices])


def sample_rotations(count: int, seed: int) -> np.ndarray:
    """Return one of the 23 other rotations for ROTATED_FRACTION of `count` shapes, and the identity for the rest."""
    rng, rotations = np.random.default_rng(seed), np.full(count, Y_UP)
    indices = rng.permutation(count)[: round(ROTATED_FRACTION * count)]
    rotations[indices] = rng.choice(np.delete(np.arange(24), Y_UP), len(indices))
    return rotations


def check_rotations(is_symmetry: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Return (2, n): whether each shape is upright after `rotations`, and whether it also faces the front."""
    is_upright = (is_symmetry & (UP_INDICES[rotations, None] == UP_INDICES)).any(axis=1)
    return np.array([is_upright, is_symmetry[np.arange(len(rotations)), rotations]])


def score_set(shape_set: ShapeSet, shapes: Sequence[DescribedShape]) -> dict[str, Any]:
    """Return percentages. Those of rotated sets are means over TRIAL_COUNT trials."""
    descriptors, is_symmetry = [shape.descriptor for shape in shapes], np.array([shape.is_symmetry for shape in shapes])
    # A Sweet Home 3D id consists of the creator's name and the model's.
    names = [f"{entry.category} {entry.id.rpartition('#')[2]}" for entry in shape_set.entries]
    file_formats = [PurePosixPath(entry.name).suffix[1:] for entry in shape_set.entries]
    aligned = estimate_orientations(descriptors, names, file_formats)
    results, baselines, is_listed = [], [], []
    for seed in range(TRIAL_COUNT):
        applied = sample_rotations(len(shapes), seed)
        estimates = estimate_orientations(list(map(rotate_descriptor, descriptors, applied)), names, file_formats)
        results.append(check_rotations(is_symmetry, PRODUCTS[estimates.rotations, applied]))
        baselines.append(check_rotations(is_symmetry, applied))
        is_listed += (estimates.is_doubtful | (estimates.rotations != Y_UP))[~results[-1][0]].tolist()

    def to_percentage(mask: Any) -> float | None:
        return round(100 * float(np.mean(mask)), 1) if np.size(mask) else None

    (upright, facing), (baseline_upright, baseline_facing) = np.hstack(results), np.hstack(baselines)
    return {
        "shapes": len(shapes),
        "upright": to_percentage(upright),
        "baseline_upright": to_percentage(baseline_upright),
        "facing": to_percentage(facing) if shape_set.has_front else None,
        "baseline_facing": to_percentage(baseline_facing) if shape_set.has_front else None,
        "errors_listed_first": to_percentage(is_listed),
        "aligned_changed": to_percentage(aligned.rotations != Y_UP),
        "aligned_doubtful": to_percentage(aligned.is_doubtful),
    }


def time_estimate(descriptors: Sequence[ShapeDescriptor]) -> float:
    """Return the CPU seconds for SCALING_SHAPE_COUNT shapes of one category, which repeat `descriptors`."""
    count = SCALING_SHAPE_COUNT
    repeated = [descriptors[index % len(descriptors)] for index in range(count)]
    rotated, start = list(map(rotate_descriptor, repeated, sample_rotations(count, 0))), time.process_time()
    estimate_orientations(rotated, ["chair"] * count, ["obj"] * count)
    return round(time.process_time() - start, 1)


def main(
    cc0_directory: Path,
    chair_directory: Path,
    sweethome_directory: Path,
    tuning_only: bool = False,
    cache: Path = Path(".cache/orientation"),
) -> None:
    cache_directory = cache / compute_fingerprint("shapewright.datasets.orientation.descriptors")
    cache_directory.mkdir(parents=True, exist_ok=True)
    groups = {"tuning": list_tuning_sets(cc0_directory, chair_directory)}
    if not tuning_only:
        groups["test"] = list_test_sets(cc0_directory, chair_directory, sweethome_directory)
    results: dict[str, Any] = {"rotated_fraction": ROTATED_FRACTION, "trials": TRIAL_COUNT}
    for group, shape_sets in groups.items():
        results[group] = {}
        for shape_set in shape_sets:
            shapes = [describe_entry(entry, cache_directory) for entry in shape_set.entries]
            scores = score_set(shape_set, shapes)
            if not results[group]:
                print_header(f"Set for {group}", *scores)
            results[group][shape_set.name] = scores
            print_row(shape_set.name, *scores.values())
    if not tuning_only:
        seconds = time_estimate([shape.descriptor for shape in shapes])
        results["scaling"] = {"shapes": SCALING_SHAPE_COUNT, "cpu_seconds": seconds}
        print(f"\nThe estimate takes {seconds} CPU seconds for {SCALING_SHAPE_COUNT} shapes.")
        RESULTS_PATH.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
