"""Select the confidence threshold of CLIP's labels on one set, and report precision and coverage on another.

python -m benchmarks.clip_labels CC0_DIRECTORY [--tuning-only] [--cache DIRECTORY]

CC0_DIRECTORY is as for benchmarks/up_prior.py. A label counts as correct if its head noun, or a synonym, occurs in the
name that the model's author gave it. The baseline gives every labelled shape the set's most often correct noun.
"""

import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer

from benchmarks.orientation import list_pack
from benchmarks.timing import print_header, print_row
from shapewright.datasets.ingestion import ingest_meshes
from shapewright.datasets.naming import extract_head_noun
from shapewright.datasets.splits import hash_to_uniform
from shapewright.pipeline.clip_labels import MIN_PROBABILITY, ClipLabeler, select_labels
from shapewright.pipeline.clip_vocabulary import NOUNS
from shapewright.runtime.progress import ignore_progress

TUNING_PACKS = {"the-base-mesh": 125}  # pack -> shape count
TEST_PACKS = {
    "kenney-furniture-kit": 45,
    "kaykit-restaurant-bits": 30,
    "polyhaven-furniture": 25,
    "polyhaven-industrial-containers": 25,
}
THRESHOLDS = (0.0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
TARGET_PRECISION = 2 / 3  # no threshold is more precise on the tuning set
SYNONYMS = (
    "armchair chair",
    "bookcase shelf shelves shelving",
    "bullet cartridge",
    "cabinet chest commode drawer nightstand",
    "cap hat",
    "column pillar",
    "cup mug",
    "desk table",
    "fridge refrigerator",
    "gravestone headstone",
    "lamp light",
    "loudspeaker speaker",
    "monitor screen television",
    "oven stove",
    "spanner wrench",
    "staircase stairs",
    "tire tyre wheel",
    "urn vase",
)


def is_correct(label: str, name: str) -> bool:
    noun = extract_head_noun(label)
    nouns = next((group.split() for group in SYNONYMS if noun in group.split()), [noun])
    return bool(re.search(rf"(?:{'|'.join(nouns)})s?(?![a-z])", name.lower()))


def classify_packs(
    cc0_directory: Path, shape_counts: dict[str, int], cache_directory: Path
) -> tuple[list[str], np.ndarray]:
    """Return the names and the probabilities of a random sample of each pack."""
    entries = [
        entry
        for pack, count in shape_counts.items()
        for entry in sorted(list_pack(cc0_directory, pack), key=lambda entry: hash_to_uniform(entry.id, 0))[:count]
    ]
    with tempfile.TemporaryDirectory() as directory:
        archive_path = Path(directory) / "meshes.zip"
        meshes, _ = ingest_meshes(entries, archive_path, ignore_progress)
        labeler, start = ClipLabeler(archive_path, cache_directory, ignore_progress), time.process_time()
        probabilities = labeler.compute_probabilities(list(meshes["mesh"]))
    print(f"\n{', '.join(shape_counts)}: {len(meshes)} shapes in {time.process_time() - start:.0f} CPU seconds.")
    return list(meshes["id"]), probabilities


def score_threshold(names: Sequence[str], probabilities: np.ndarray, threshold: float) -> float:
    """Print one row of results, and return the precision."""
    pairs = [pair for pair in zip(select_labels(probabilities, threshold), names, strict=True) if pair[0]]
    correct_count = sum(is_correct(*pair) for pair in pairs)
    baseline_count = max(sum(is_correct(noun, name) for _, name in pairs) for noun in NOUNS)
    precision, baseline = (count / max(len(pairs), 1) for count in (correct_count, baseline_count))
    print_row(threshold, len(pairs), correct_count, len(pairs) / len(names), precision, baseline)
    return precision


def main(cc0_directory: Path, tuning_only: bool = False, cache: Path = Path(".cache/clip-labels")) -> None:
    columns = "Threshold", "Labelled", "Correct", "Coverage", "Precision", "Baseline precision"
    names, probabilities = classify_packs(cc0_directory, TUNING_PACKS, cache)
    print_header(*columns)
    selected = [value for value in THRESHOLDS if score_threshold(names, probabilities, value) >= TARGET_PRECISION]
    print(f"\nThresholds with a precision of {TARGET_PRECISION:.2f}: {selected}. MIN_PROBABILITY is {MIN_PROBABILITY}.")
    if not tuning_only:
        names, probabilities = classify_packs(cc0_directory, TEST_PACKS, cache)
        print_header(*columns)
        score_threshold(names, probabilities, MIN_PROBABILITY)
    pairs = zip(select_labels(probabilities), names, strict=True)
    errors = [f"{name} as {label}" for label, name in pairs if label and not is_correct(label, name)]
    print(f"\nIncorrect: {', '.join(errors)}.")


if __name__ == "__main__":
    typer.run(main)
