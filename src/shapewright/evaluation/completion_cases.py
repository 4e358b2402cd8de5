"""Inputs and results of the completion and editing evaluation: held-out meshes, partial shapes and the baseline."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from trimesh import Trimesh

from shapewright.config.networks import BASE_RESOLUTION, MAX_POINT_COUNT, MIN_POINT_COUNT
from shapewright.datasets.mesh_archive import Triangles, read_archived_shape
from shapewright.datasets.shapes import ShapeStore
from shapewright.evaluation.results import serialize_scores
from shapewright.generation.editing import EditingPlan
from shapewright.geometry.clouds import sample_surface
from shapewright.geometry.grid import LONGEST_SIDE, Tsdf, grid_to_index_coordinates
from shapewright.geometry.regions import HALF_SPACE_NORMALS, clip_mesh
from shapewright.metrics.intervals import Scores
from shapewright.training.partial_shapes import (
    add_scan_noise,
    sample_crop_mask,
    sample_grid_surface,
    sample_masked_points,
    sample_visibility_mask,
)

KNOWN_HALVES = ("bottom", "top", "left", "back")


class Example(NamedTuple):
    """An input and its results, for the report's figures."""

    label: str
    source: Trimesh | np.ndarray  # a mesh or a point cloud
    results: list[Tsdf]


class TaskEvaluation(NamedTuple):
    scores: Scores
    shape_count: int
    examples: list[Example]

    def as_dict(self) -> dict[str, Any]:
        return {"shapes": self.shape_count, "scores": serialize_scores(self.scores)}


def sample_once(plan: EditingPlan, seed: int) -> Tsdf:
    """Return the first sample of `plan` at its output resolution, with no postprocessing or retries."""
    return plan.refine_shape(next(plan.sample_shapes([(seed,)])), (seed,))


class Case(NamedTuple):
    """A held-out shape."""

    row: int  # in the store; also the seed
    category: str
    caption: str
    mesh: Trimesh  # in grid coordinates

    @property
    def centered_box(self) -> list[float]:
        """The bounding box, centered exactly so that `place=centered_box` reproduces the stored placement."""
        half_extents = np.abs(self.mesh.bounds).mean(0)
        return [*-half_extents, *half_extents]

    def clip_to_half(self, case_index: int) -> tuple[str, Trimesh] | None:
        """Return the name of a half and the mesh clipped to it, uncapped like a user's input.

        `case_index` cycles through `KNOWN_HALVES`. A half with at most 10% or at least 90% of the surface area is
        skipped; if all are, the result is None.
        """
        for name in np.roll(KNOWN_HALVES, -case_index).tolist():
            partial_mesh = clip_mesh(self.mesh, np.array([[*HALF_SPACE_NORMALS[name], 0.0]]))
            if len(partial_mesh.faces) and 0.1 < partial_mesh.area / self.mesh.area < 0.9:
                return name, partial_mesh
        return None


@dataclass(frozen=True)
class CaseLoader:
    store: ShapeStore
    archive_path: Path
    catalog_shapes: pd.DataFrame  # id, mesh (the key in the archive)
    captions: pd.DataFrame

    def load_cases(self, shapes: pd.DataFrame) -> Iterator[Case]:
        """Yield a case for each row of `shapes`, with its longest caption."""
        mesh_keys = self.catalog_shapes.set_index("id")["mesh"]
        for row, shape_id, category in shapes[["id", "category"]].itertuples():
            caption = max(self.captions.loc[self.captions["id"] == shape_id, "caption"], key=len, default="")
            shape = read_archived_shape(self.archive_path, mesh_keys[shape_id])
            mesh = Trimesh(*shape, process=False) if isinstance(shape, Triangles) else self.extract_surface(row)
            yield Case(row, category, caption, mesh)

    def extract_surface(self, row: int) -> Trimesh:
        """Return the surface of a stored grid, without the offset. It stands in for the mesh of a point cloud."""
        resolution, settings = 2 * BASE_RESOLUTION, self.store.settings
        distances, cell_size = self.store.dequantize_grids(self.store.read_grids(resolution, [row])[0]), 2 / resolution
        mesh = Tsdf(distances * cell_size, settings.truncation * cell_size, settings.offset * cell_size).to_mesh()
        return mesh.apply_scale(LONGEST_SIDE / mesh.extents.max())  # as the archived meshes are, exactly

    def sample_partial_cloud(self, case: Case, case_index: int) -> np.ndarray:
        """Return SDF-Diffusion's 200-point crop for an even `case_index`, else a noisy single-view scan.

        A scan has at most 1024 points. One with fewer than 200 distinct points is replaced by a crop.
        """
        torch.manual_seed(case.row)
        if case_index % 2:
            distances = self.store.dequantize_grids(self.store.read_grids(2 * BASE_RESOLUTION, [case.row])[0])
            surface = sample_grid_surface(distances, self.store.settings.offset, np.random.default_rng(case.row))
            points, normals = torch.from_numpy(surface).float()[None].chunk(2, dim=-1)
            visible_points = sample_masked_points(points, sample_visibility_mask(points, normals), MAX_POINT_COUNT)
            cloud = add_scan_noise(visible_points)[0].double().numpy()
            if len(np.unique(cloud, axis=0)) >= MIN_POINT_COUNT:
                return cloud
        points = torch.from_numpy(sample_surface(case.mesh, 4 * MAX_POINT_COUNT, case.row))[None]
        return points[sample_crop_mask(points)][:MIN_POINT_COUNT].double().numpy()


@dataclass(frozen=True)
class RetrievalBaseline:
    """Finds the training shape that best matches a partial shape, at 32³ and in the ground-truth placement."""

    store: ShapeStore
    training_shapes: pd.DataFrame

    @cached_property
    def quantized_grids(self) -> np.ndarray:
        return np.asarray(self.store.read_grids(BASE_RESOLUTION, self.training_shapes.index))

    @cached_property
    def occupancy_bits(self) -> np.ndarray:
        return np.stack([np.packbits(grid < 0) for grid in self.quantized_grids]).view(np.uint64)

    def match_grid(self, occupancy: np.ndarray, known_mask: np.ndarray) -> int:
        """Return the row of the training shape with the highest IoU with `occupancy` within `known_mask`."""
        query_bits, mask_bits = (np.packbits(grid).view(np.uint64) for grid in (occupancy, known_mask))
        intersections = np.bitwise_count(self.occupancy_bits & query_bits & mask_bits).sum(1)
        unions = np.bitwise_count((self.occupancy_bits | query_bits) & mask_bits).sum(1)
        return int(self.training_shapes.index[(intersections / np.maximum(unions, 1)).argmax()])

    def match_cloud(self, points: np.ndarray) -> int:
        """Return the row of the training shape whose surface has the lowest mean truncated distance to `points`."""
        positions = grid_to_index_coordinates(points, BASE_RESOLUTION).clip(0, BASE_RESOLUTION - 1.001)
        corners = [positions.astype(int) + corner for corner in product((0, 1), repeat=3)]
        interpolated = sum(
            self.quantized_grids[:, *indices.T] * (1 - np.abs(positions - indices)).prod(1) for indices in corners
        )
        distances = self.store.dequantize_grids(np.asarray(interpolated)) + self.store.settings.offset
        return int(self.training_shapes.index[np.abs(distances).mean(1).argmin()])
