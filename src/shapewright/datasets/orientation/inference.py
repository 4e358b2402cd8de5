"""Choose a rotation for each shape from the up prior, the votes of similar shapes and the file format.

1. Each file format gets a default: +Y up, or +Z up if its shapes as a whole call for that.
2. How often similar shapes disagree under those defaults bounds the fraction of rotated shapes. The up prior has no
   part in this, so its errors cannot make an aligned dataset look inconsistent.
3. Each shape's posterior combines that fraction, the up prior, and its neighbors' posteriors, for a few rounds.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from shapewright.datasets.orientation.neighbors import BLOCK_SIZE, NeighborGraph
from shapewright.geometry.orientation import ROTATIONS, build_axes, find_rotation_indices

# Indices into ROTATIONS. PRODUCTS[second, first] applies `first` and then `second`.
PRODUCTS = find_rotation_indices(ROTATIONS[:, None] @ ROTATIONS)
INVERSES = find_rotation_indices(ROTATIONS.transpose(0, 2, 1))
Y_UP, Z_UP = find_rotation_indices(np.array([build_axes("+y", None), build_axes("+z", None)])).tolist()
UP_INDICES = np.arange(24) // 4  # into AXES

# The mean of P(+Z up) - P(+Y up) that makes +Z a format's default is the first value plus the second, divided by the
# square root of the number of dissimilar shapes. glTF requires +Y, and a DAE file declares its axis.
Z_UP_MARGINS = {"stl": (0.1, 0.5), "3mf": (0.1, 0.5), "glb": (np.inf, 0), "dae": (np.inf, 0)}
DEFAULT_Z_UP_MARGIN = 0.25, 0.75

RELIABLE_DISTANCE = 0.1  # at which a neighbor without a common word has half of the full weight
WORD_BONUS = 5.0  # added to the log odds that a neighbor is reliable, for identical words
MAX_TOTAL_WEIGHT = 7.0  # of a shape's neighbors, whose errors are correlated
# For each round, how much the neighbors' total weight discounts the up prior. Similar shapes share the prior's errors,
# so a group first settles on the orientation that most of its files have.
PRIOR_DISCOUNTS = (2.0,) * 6 + (0.1,) * 2

DISAGREEMENT_EXPONENT = 0.5  # flattens the alignments, so that only a clear difference counts as disagreement
FULL_DISAGREEMENT = 0.4  # allows MAX_ROTATED_FRACTION. Below it, the bound falls with the fourth power.
MIN_ROTATED_FRACTION = 1e-4
MAX_ROTATED_FRACTION = 0.6
MIN_ODDS = 3.0  # of a rotation against the default, for it to be applied
REVIEW_ROTATED_FRACTION = 0.3  # assumed when listing doubtful shapes, so that an aligned dataset has some too


class OrientationEstimates(NamedTuple):
    rotations: np.ndarray  # (n,) indices into ROTATIONS
    is_doubtful: np.ndarray  # (n,)


def compute_reliabilities(distances: np.ndarray, word_similarities: np.ndarray | float) -> np.ndarray:
    """Return the probability that a neighbor is the same kind of object."""
    return expit(WORD_BONUS * word_similarities - 3.5 * np.log((distances + 0.01) / RELIABLE_DISTANCE))


def select_default_rotation(file_format: str, up_log_probabilities: np.ndarray, distances: np.ndarray) -> int:
    """Return Y_UP or Z_UP for the shapes of one format. `distances` (n, k) are to their neighbors."""
    probabilities = np.exp(up_log_probabilities).mean(axis=0)
    dissimilar_count = (1 / (1 + compute_reliabilities(distances, 0).sum(axis=1))).sum()
    margin, deviation = Z_UP_MARGINS.get(file_format, DEFAULT_Z_UP_MARGIN)
    gain = probabilities[UP_INDICES[Z_UP]] - probabilities[UP_INDICES[Y_UP]]
    return Z_UP if gain > margin + deviation / np.sqrt(max(dissimilar_count, 1)) else Y_UP


def fit_mixture(likelihoods: np.ndarray, weights: np.ndarray, pseudocounts: np.ndarray) -> np.ndarray:
    """Return the component fractions for `likelihoods` (observations, components), by expectation maximization."""
    fractions = np.full(len(pseudocounts), 1 / len(pseudocounts))
    for _ in range(20):
        counts = fractions * ((weights / (likelihoods @ fractions)) @ likelihoods) + pseudocounts
        fractions = counts / counts.sum()
    return fractions


def list_components(default: int) -> np.ndarray:
    """Return (5, 24) distributions: the default, another front, any other up, and the other convention twice.

    The other convention has its default front, and then any front.
    """
    other, indices = Y_UP + Z_UP - default, np.arange(24)
    has_same_up, has_other_up = (UP_INDICES[rotation] == UP_INDICES for rotation in (default, other))
    masks = np.array(
        [indices == default, has_same_up & (indices != default), ~has_same_up, indices == other, has_other_up]
    )
    return masks / masks.sum(axis=1, keepdims=True)


def measure_disagreement(graph: NeighborGraph, reliabilities: np.ndarray, defaults: np.ndarray) -> np.ndarray:
    """Return the fraction of neighbors that differ in up under `defaults`, and of the others that differ in front."""
    relative_rotations = PRODUCTS[PRODUCTS[INVERSES[defaults[graph.indices]]], defaults[:, None, None]]
    alignments = np.take_along_axis(graph.alignments, relative_rotations, axis=2) ** DISAGREEMENT_EXPONENT
    likelihoods = alignments / alignments.sum(axis=2, keepdims=True) @ list_components(Y_UP)[:3].T
    same, other_front, other_up = fit_mixture(
        likelihoods.reshape(-1, 3) + 0.002, reliabilities.ravel(), np.array([4, 0.1, 0.1])
    )
    return np.array([other_up, other_front / (same + other_front)])


def fit_rotation_distribution(evidence: np.ndarray, default: int, max_fractions: np.ndarray) -> np.ndarray:
    """Return the distribution (24,) of one format's rotations. `max_fractions` bound another up and another front."""
    components = list_components(default)
    likelihoods = softmax(evidence, axis=1) @ components.T
    fractions = fit_mixture(likelihoods, np.ones(len(evidence)), np.array([2, 0.2, 1, 0.1, 0.1]))
    fractions[2:] *= min(1, max_fractions[0] / fractions[2:].sum())
    fractions[1] = min(fractions[1], max_fractions[1] * (1 - fractions[2:].sum()))
    fractions[0] = 1 - fractions[1:].sum()
    return fractions @ components


def collect_votes(graph: NeighborGraph, weights: np.ndarray, posteriors: np.ndarray) -> np.ndarray:
    """Return (n, 24) log likelihoods. A shape needs its neighbor's rotation, after the one that aligns the two."""
    votes, posteriors = np.empty(posteriors.shape), posteriors.astype(np.float32)
    for start in range(0, len(votes), BLOCK_SIZE):
        rows = slice(start, start + BLOCK_SIZE)
        neighbor_posteriors = posteriors[graph.indices[rows]].take(PRODUCTS[:, INVERSES], axis=2)
        probabilities = np.einsum("nkrs,nks->nkr", neighbor_posteriors, graph.alignments[rows])
        votes[rows] = np.einsum("nk,nkr->nr", weights[rows], np.log1p(24 * probabilities))
    return votes


def select_rotations(posteriors: np.ndarray, defaults: np.ndarray) -> np.ndarray:
    """Choose an up direction and then a front. Each stays the default unless another has MIN_ODDS against it."""
    rows, by_up = np.arange(len(posteriors)), posteriors.reshape(-1, 6, 4)
    up_probabilities = by_up.sum(axis=2)
    up_probabilities[rows, UP_INDICES[defaults]] *= MIN_ODDS
    ups = up_probabilities.argmax(axis=1)
    front_probabilities = by_up[rows, ups]
    front_probabilities[:, 0] *= np.where(ups == UP_INDICES[defaults], MIN_ODDS, 1)
    return 4 * ups + front_probabilities.argmax(axis=1)


def find_doubtful(evidence: np.ndarray, defaults: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Return where another up direction is about as likely as the chosen one, or another front much more so."""
    rows, is_default = np.arange(len(evidence)), np.arange(24) == defaults[:, None]
    log_priors = np.log(np.where(is_default, 1 - REVIEW_ROTATED_FRACTION, REVIEW_ROTATED_FRACTION / 23))
    posteriors = softmax(evidence + log_priors, axis=1)
    fronts = posteriors.reshape(-1, 6, 4)[rows, UP_INDICES[rotations]]
    return (fronts.sum(axis=1) < 2 / 3) | (MIN_ODDS * posteriors[rows, rotations] < fronts.max(axis=1))


def infer_rotations(
    graph: NeighborGraph, up_log_probabilities: np.ndarray, file_formats: Sequence[str]
) -> OrientationEstimates:
    """Return the rotation that makes each shape upright. `up_log_probabilities` (n, 6) are in the order of AXES."""
    groups = {name: np.array(file_formats) == name for name in sorted(set(file_formats))}
    defaults = np.empty(len(file_formats), int)
    for name, mask in groups.items():
        defaults[mask] = select_default_rotation(name, up_log_probabilities[mask], graph.distances[mask])

    reliabilities = compute_reliabilities(graph.distances, graph.word_similarities)
    weights = reliabilities / (1 + reliabilities.sum(axis=1, keepdims=True) / MAX_TOTAL_WEIGHT)
    disagreement = np.maximum.accumulate(
        measure_disagreement(graph, reliabilities, defaults)
    )  # mixed up axes imply mixed fronts
    max_fractions = MAX_ROTATED_FRACTION * (disagreement / FULL_DISAGREEMENT).clip(max=1) ** 4 + MIN_ROTATED_FRACTION

    log_priors, posteriors = np.empty((len(defaults), 24)), None
    for discount in PRIOR_DISCOUNTS:
        evidence = up_log_probabilities[:, UP_INDICES] / (1 + discount * weights.sum(axis=1, keepdims=True))
        if posteriors is not None:
            evidence += collect_votes(graph, weights, posteriors)
        for mask in groups.values():
            log_priors[mask] = np.log(fit_rotation_distribution(evidence[mask], defaults[mask][0], max_fractions))
        update = softmax(evidence + log_priors, axis=1)
        posteriors = update if posteriors is None else (posteriors + update) / 2  # damped, or pairs would oscillate
    rotations = select_rotations(update, defaults)
    return OrientationEstimates(rotations, find_doubtful(evidence, defaults, rotations))
