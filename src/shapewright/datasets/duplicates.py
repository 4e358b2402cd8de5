"""Detection of exact duplicates and near-duplicates among meshes and point clouds in grid coordinates.

Two meshes are near-duplicates if their distance fields, sampled at 16³ probes, differ by at most 1% of the longest
side under one of the 48 permutations and reflections of the axes. That covers training's mirror augmentation and
every axis convention.
"""

from collections import deque
from collections.abc import Container, Iterable, Sequence
from itertools import permutations, product

import numpy as np

from shapewright.geometry.band import compute_band_distances
from shapewright.geometry.discs import Discs, compute_disc_distances
from shapewright.geometry.grid import LONGEST_SIDE
from shapewright.geometry.jit import int32, kernel
from shapewright.runtime.cache import compute_digest

HASH_STEPS_PER_UNIT = 997  # prime, so that round coordinates do not fall on a rounding boundary
PROBES_PER_SIDE = 16  # of the cube around the mesh's longest side
PROBE_RADIUS = 2.0  # the truncation of probe distances, in probe spacings
SIGNATURE_MAX = 255
TOLERANCE = 0.01 * PROBES_PER_SIDE / PROBE_RADIUS * SIGNATURE_MAX


def compute_point_keys(points: np.ndarray) -> np.ndarray:
    """Return an integer for each of `points` (n, 3) that identifies its rounded position."""
    return np.rint(points * HASH_STEPS_PER_UNIT).astype(np.int64) @ (1, 1 << 12, 1 << 24)


def hash_mesh(vertices: np.ndarray, faces: np.ndarray) -> str:
    """Hash a mesh's triangle set, independently of winding and of vertex and face order.

    `splits.lock` is keyed by this hash, so its value must not change.
    """
    triangles = np.sort(compute_point_keys(vertices)[faces], axis=1).astype(np.uint64)
    multipliers = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], dtype=np.uint64)
    return compute_digest(np.unique(triangles @ multipliers).tobytes())


def hash_cloud(points: np.ndarray) -> str:
    """Hash a set of points, independently of their order. `splits.lock` is keyed by this hash too."""
    return compute_digest(np.sort(compute_point_keys(points)).tobytes())


def convert_to_probe_coordinates(points: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray((points / LONGEST_SIDE + 0.5) * PROBES_PER_SIDE - 0.5, np.float64)


def quantize_signature(distances: np.ndarray) -> np.ndarray:
    return np.rint(distances * (SIGNATURE_MAX / PROBE_RADIUS)).astype(np.uint8)


def compute_signature(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return the uint8 (16, 16, 16) distances from the probes to the mesh, which are independent of triangulation."""
    points, faces = convert_to_probe_coordinates(vertices), np.array(faces, np.int64, order="C")
    return quantize_signature(compute_band_distances(points, faces, (PROBES_PER_SIDE,) * 3, PROBE_RADIUS))


def compute_cloud_signature(discs: Discs) -> np.ndarray:
    """Return the distances of `compute_signature` to the discs of a point cloud."""
    centers, radii = convert_to_probe_coordinates(discs.centers), discs.radii * (PROBES_PER_SIDE / LONGEST_SIDE)
    distances = compute_disc_distances(centers, discs.normals, radii, (PROBES_PER_SIDE,) * 3, PROBE_RADIUS)
    return quantize_signature(distances)


def list_symmetries() -> np.ndarray:
    """Return (48, 16³) indices that apply each permutation and reflection of the axes to a flattened signature.

    Row 0 is the identity. The probes are shuffled, so that a comparison finds a local difference early.
    """
    cube = np.arange(PROBES_PER_SIDE**3, dtype=np.uint16).reshape((PROBES_PER_SIDE,) * 3)
    transforms = product(permutations(range(3)), product((1, -1), repeat=3))
    symmetries = np.stack([cube.transpose(order)[::x, ::y, ::z].ravel() for order, (x, y, z) in transforms])
    return np.ascontiguousarray(np.random.default_rng(0).permutation(symmetries, axis=1))


SYMMETRIES = list_symmetries()
ORBITS = SYMMETRIES[:, SYMMETRIES[0] == SYMMETRIES.min(0)]  # (48, 120): the sets of probes that symmetries permute


def compute_invariants(signature: np.ndarray) -> np.ndarray:
    """Return order statistics of each orbit. Under any symmetry, two signatures differ at least as much as these."""
    return np.sort(signature[ORBITS], axis=0)[[0, 12, 24, 47]].T.ravel()


@kernel
def match_candidates(
    signatures: np.ndarray, invariants: np.ndarray, symmetries: np.ndarray, row: int, candidate_rows: np.ndarray
) -> np.ndarray:
    """Return the mask of `candidate_rows` that are near-duplicates of `row`. Comparisons stop at the first excess."""
    is_match = np.zeros(len(candidate_rows), np.bool_)
    for index, other in enumerate(candidate_rows):
        for column in range(invariants.shape[1]):
            if abs(int32(invariants[row, column]) - int32(invariants[other, column])) > TOLERANCE:
                break
        else:
            for symmetry in range(len(symmetries)):
                for probe in range(symmetries.shape[1]):
                    value = int32(signatures[row, symmetries[symmetry, probe]])
                    if abs(value - int32(signatures[other, symmetries[0, probe]])) > TOLERANCE:
                        break
                else:
                    is_match[index] = True
                    break
    return is_match


class CandidateSet:
    """Signatures that are removed as they are matched, so a group of n near-duplicates costs O(n) comparisons."""

    def __init__(self, signatures: np.ndarray, invariants: np.ndarray, rows: Sequence[int]) -> None:
        self.signatures, self.invariants, self.rows = signatures, invariants, np.array(rows, np.int64)

    def pop_matches(self, row: int) -> list[int]:
        """Remove `row` and its near-duplicates, and return the latter."""
        rows = self.rows[self.rows != row]
        is_match = match_candidates(self.signatures, self.invariants, SYMMETRIES, row, rows)
        self.rows = rows[~is_match]
        return rows[is_match].tolist()


class NearDuplicateGraph:
    """The near-duplicate relation over shape ids. Its edges, which can be quadratic in number, are never listed."""

    def __init__(self, ids: Sequence[str], signatures: np.ndarray) -> None:
        self.ids, self.rows = list(ids), {shape_id: row for row, shape_id in enumerate(ids)}
        self.signatures = np.ascontiguousarray(signatures.reshape(len(ids), -1))
        self.invariants = np.stack([compute_invariants(signature) for signature in self.signatures])
        self.neighbors = self.find_neighbors(ids)

    def find_neighbors(self, ids: Sequence[str]) -> dict[str, str]:
        """Map each of `ids` that has a near-duplicate among them to one such near-duplicate."""
        candidates, neighbors = self.create_candidates(ids), dict[str, str]()
        for shape_id in ids:
            if shape_id not in neighbors:
                for reached_id, predecessor_id in self.search_candidates(candidates, [shape_id], ()).items():
                    neighbors[reached_id] = predecessor_id
                    neighbors.setdefault(predecessor_id, reached_id)
        return neighbors

    def create_candidates(self, ids: Iterable[str]) -> CandidateSet:
        return CandidateSet(self.signatures, self.invariants, [self.rows[shape_id] for shape_id in ids])

    def search_candidates(
        self, candidates: CandidateSet, source_ids: Iterable[str], terminal_ids: Container[str]
    ) -> dict[str, str]:
        predecessors, queue = {}, deque(source_ids)
        while queue:
            shape_id = queue.popleft()
            for row in candidates.pop_matches(self.rows[shape_id]):
                predecessors[self.ids[row]] = shape_id
                if self.ids[row] not in terminal_ids:
                    queue.append(self.ids[row])
        return predecessors

    def find_reachable(
        self, source_ids: Iterable[str], candidate_ids: Iterable[str], terminal_ids: Container[str]
    ) -> dict[str, str]:
        """Search `candidate_ids` breadth-first from `source_ids`, and map each id reached to its predecessor.

        The search reaches `terminal_ids` but does not continue from them.
        """
        candidates = self.create_candidates(filter(self.neighbors.__contains__, candidate_ids))
        return self.search_candidates(candidates, filter(self.neighbors.__contains__, source_ids), terminal_ids)

    def find_adjacent(self, source_ids: Iterable[str], candidate_ids: Iterable[str]) -> dict[str, str]:
        """Map each of `candidate_ids` that has a near-duplicate in `source_ids` to one such near-duplicate."""
        return self.find_reachable(source_ids, candidate_ids, self.rows)

    def list_groups(self, ids: Sequence[str]) -> list[list[str]]:
        """Return the connected components of the subgraph on `ids`. Each starts with its first member in `ids`."""
        candidates, groups, grouped_ids = (
            self.create_candidates(filter(self.neighbors.__contains__, ids)),
            [],
            set[str](),
        )
        for shape_id in ids:
            if shape_id not in grouped_ids:
                reached_ids = self.search_candidates(candidates, [shape_id], ()) if shape_id in self.neighbors else {}
                groups.append([shape_id, *reached_ids])
                grouped_ids.update(reached_ids)
        return groups
