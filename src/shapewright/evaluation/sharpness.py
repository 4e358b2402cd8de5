"""Score the surfaces that a model's output path gives for held-out meshes."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from trimesh import Trimesh

from shapewright.config.networks import AUTOENCODER_RESOLUTION
from shapewright.errors import EmptyShapeError
from shapewright.generation.model import Model
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.voxelize import compute_signed_distances
from shapewright.metrics.intervals import Scores, estimate_mean
from shapewright.metrics.sharpness import Sharpness, SharpnessReference
from shapewright.runtime.progress import Progress, track_progress


class OutputPath(NamedTuple):
    """The networks between a coarse grid and the final mesh."""

    model: Model
    start_resolution: int
    resolution: int

    @property
    def description(self) -> str:
        return "the autoencoder" if self.model.text else f"super-resolution from {self.start_resolution}³"

    def voxelize_mesh(self, mesh: Trimesh, resolution: int) -> Tsdf:
        grid, cell_size = self.model.grid, 2 / resolution
        values = compute_signed_distances(mesh.vertices, mesh.faces, resolution, grid)
        return Tsdf(values, grid.truncation * cell_size, grid.inset_distance * cell_size)

    def reconstruct_mesh(self, mesh: Trimesh) -> Tsdf | None:
        """Return None if the result is empty."""
        shape = self.voxelize_mesh(mesh, self.start_resolution)
        with suppress(EmptyShapeError):
            return (self.model.reconstruct if self.model.text else self.model.upsample)(shape, self.resolution)
        return None


def select_output_path(model: Model) -> OutputPath | None:
    """Return the path to the model's highest resolution, or None if it has neither an autoencoder nor upsampling."""
    resolutions = list(model.upsampler.networks)
    if model.text:
        return OutputPath(model, AUTOENCODER_RESOLUTION, max([AUTOENCODER_RESOLUTION, *resolutions]))
    return OutputPath(model, min(resolutions) // 2, max(resolutions)) if resolutions else None


def summarize_sharpness(results: Sequence[Sharpness]) -> Scores:
    columns = {
        name: [value for value in values if value is not None]
        for name, *values in zip(Sharpness._fields, *results, strict=True)
    }
    return {name: estimate_mean(values) if values else None for name, values in columns.items()}


def score_surfaces(path: OutputPath, meshes: Sequence[Trimesh], progress: Progress) -> dict[str, Scores]:
    """Return the scores of each variant, for `meshes` in grid coordinates. An empty reconstruction scores 0.

    "shuffled" scores each final mesh against the next source, as a baseline that ignores the input.
    """
    results, previous_mesh = defaultdict(list), None
    for source in track_progress(meshes, len(meshes), "Scoring surfaces", progress):
        reference, shape = SharpnessReference(source), path.reconstruct_mesh(source)
        variants = {"final": shape, "unrefined": shape and replace(shape, refiner=None)}
        variants["direct"] = path.voxelize_mesh(source, path.resolution)
        variant_meshes = {name: variant.to_mesh() if variant else None for name, variant in variants.items()}
        if previous_mesh is not None:
            variant_meshes["shuffled"] = previous_mesh
        for name, mesh in variant_meshes.items():
            results[name].append(Sharpness(0, 0) if mesh is None else reference.score_mesh(mesh))
        previous_mesh = variant_meshes["final"]
    return {name: summarize_sharpness(variant_results) for name, variant_results in results.items()}
