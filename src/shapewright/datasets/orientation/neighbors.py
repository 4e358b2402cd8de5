"""Find each shape's most similar shapes under any rotation, and the rotation that aligns it with each of them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array

from shapewright.datasets.orientation.surface_samples import SurfaceSamples, count_cells
from shapewright.geometry.grid import LONGEST_SIDE
from shapewright.geometry.orientation import list_cell_permutations

RESOLUTION = 12
STRETCH_EXPONENT = 0.8  # 1 would stretch every bounding box to a cube, and 0 keep its proportions
NEIGHBOR_COUNT = 16
CANDIDATE_COUNT = 64  # of each shape, which are compared under all rotations
MAX_REFERENCE_COUNT = 8192  # neighbors come from this many shapes, so that the cost is linear in the dataset's size
BLOCK_SIZE = 512
SHARED_WORD_DISTANCE_RATIO = 0.6  # when ranking, scales the distance to a shape with a common word
ALIGNMENT_EXPONENT = 7.5  # the probability of a relative rotation is proportional to distance ** -ALIGNMENT_EXPONENT
MIN_DISTANCE = 0.002  # about the sampling noise

PERMUTATIONS = list_cell_permutations(RESOLUTION)
ORBITS = PERMUTATIONS[:, PERMUTATIONS.min(axis=0) == np.arange(RESOLUTION**3)].T  # cells that rotations permute


class NeighborGraph(NamedTuple):
    """For n shapes with k neighbors each."""

    indices: np.ndarray  # (n, k)
    distances: np.ndarray  # (n, k): the cosine distance of the density grids under the best rotation
    alignments: np.ndarray  # (n, k, 24): the probability that each rotation gives the shape its neighbor's orientation
    word_similarities: np.ndarray  # (n, k), from 0 to 1


def compute_density_grid(samples: SurfaceSamples) -> np.ndarray:
    """Return the blurred surface density over the stretched bounding box: float16 (RESOLUTION³,) of unit length."""
    half_sides = (samples.extents / LONGEST_SIDE) ** STRETCH_EXPONENT * (LONGEST_SIDE / 2)
    cells = ((samples.points / half_sides + 1) * RESOLUTION).astype(int).clip(0, 2 * RESOLUTION - 1)
    density = gaussian_filter(count_cells(tuple(cells.T), (2 * RESOLUTION,) * 3) ** 0.4, 1.2, mode="constant")
    density = density.reshape((RESOLUTION, 2) * 3).sum(axis=(1, 3, 5)).ravel()
    return (density / np.linalg.norm(density)).astype(np.float16)


def build_word_matrix(word_sets: Sequence[Collection[str]]) -> csr_array:
    """Return a sparse (shapes, words) matrix whose nonzero rows have unit length."""
    columns = {word: index for index, word in enumerate(sorted({word for words in word_sets for word in words}))}
    indices = np.array([columns[word] for words in word_sets for word in sorted(words)], int)
    lengths = np.array([len(words) for words in word_sets])
    values = np.repeat(lengths.clip(min=1) ** -0.5, lengths).astype(np.float32)
    return csr_array((values, indices, np.r_[0, np.cumsum(lengths)]), shape=(len(word_sets), len(columns) + 1))


def compute_invariants(grids: np.ndarray) -> np.ndarray:
    """Sort each orbit's values. Under any rotation, the distance of two grids is at least that of their invariants."""
    return np.sort(grids[:, ORBITS].astype(np.float32), axis=2).reshape(len(grids), -1)


def find_neighbors(grids: np.ndarray, word_sets: Sequence[Collection[str]]) -> NeighborGraph:
    """Compare the density `grids` (n, RESOLUTION³). Shapes that share a word in `word_sets` are preferred."""
    references = np.linspace(0, len(grids) - 1, min(len(grids), MAX_REFERENCE_COUNT)).round().astype(int)
    candidate_count, neighbor_count = (min(count, len(references) - 1) for count in (CANDIDATE_COUNT, NEIGHBOR_COUNT))
    reference_grids, reference_invariants = grids[references].astype(np.float32), compute_invariants(grids[references])
    words, rows = build_word_matrix(word_sets), []
    for start in range(0, len(grids), BLOCK_SIZE):
        block = grids[start : start + BLOCK_SIZE]
        word_similarities = (words[start : start + BLOCK_SIZE] @ words[references].T).toarray()
        ratios = np.where(word_similarities > 0, np.float32(SHARED_WORD_DISTANCE_RATIO), np.float32(1))
        lower_bounds = (1 - compute_invariants(block) @ reference_invariants.T) * ratios
        lower_bounds[references == np.arange(start, start + len(block))[:, None]] = np.inf
        for row, grid in enumerate(block.astype(np.float32)):
            candidates = np.sort(np.argpartition(lower_bounds[row], candidate_count)[:candidate_count])
            distances = (1 - reference_grids[candidates] @ grid[PERMUTATIONS].T).clip(min=0)
            nearest = np.argsort(distances.min(axis=1) * ratios[row, candidates], kind="stable")[:neighbor_count]
            rows.append(
                (references[candidates[nearest]], distances[nearest], word_similarities[row, candidates[nearest]])
            )
    indices, distances, word_similarities = map(np.stack, zip(*rows, strict=True))
    likelihoods = (distances + MIN_DISTANCE) ** -ALIGNMENT_EXPONENT
    alignments = likelihoods / likelihoods.sum(axis=2, keepdims=True)
    return NeighborGraph(indices, distances.min(axis=2), alignments, word_similarities)
