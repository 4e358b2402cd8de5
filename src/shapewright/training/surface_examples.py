"""Training examples for the surface refiner: patches of grids with a model's errors, labeled from the source mesh."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from trimesh import Trimesh

from shapewright.config.networks import AUTOENCODER_RESOLUTION, BASE_RESOLUTION, FACE_FEATURE_COUNT, PATCH_FEATURE_COUNT
from shapewright.config.training import SuperresTraining
from shapewright.geometry.grid import index_to_grid_coordinates
from shapewright.geometry.patches import PATCH_RESOLUTION, compute_face_planes, extract_patches
from shapewright.geometry.settings import GridSettings
from shapewright.geometry.surface import extract_inset_surface
from shapewright.geometry.surface_index import SurfaceIndex
from shapewright.geometry.voxelize import compute_signed_distances
from shapewright.networks.autoencoder import Autoencoder
from shapewright.networks.fields import denormalize_tsdf, normalize_tsdf
from shapewright.networks.superres import Superres
from shapewright.training.objectives.superres import degrade_field, upsample_in_one_step

FACES_PER_PATCH = 8
MAX_PATCH_COUNTS = {64: 700, 128: 1300}  # for each grid
MAX_PATCH_FRACTION = 1 / 3  # neighboring patches are nearly duplicates
SAMPLE_DENSITY = 8000
EXACT_PROBABILITY = 0.12  # of a grid without errors, as the kept region of a completion is
MAX_LATENT_NOISE = 0.3  # in standard deviations of the latents; half of the shapes get none
MAX_JITTER = 0.02  # so that bounding faces do not always have the same position within a cell
QUERY_FRACTION = 0.3  # of the way from a face to the offset surface, which selects the near side of a thin wall
FEATURE_MAX = 255


class SurfaceExamples(NamedTuple):
    """Each row is a patch with `FACES_PER_PATCH` of its faces, in the patch's frame."""

    patch_features: Tensor  # uint8, scaled to FEATURE_MAX
    face_features: Tensor  # float16, as are the labels
    normals: Tensor
    distances: Tensor

    @classmethod
    def concatenate(cls, parts: Iterable["SurfaceExamples"]) -> "SurfaceExamples":
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    @classmethod
    def create_random(cls, row_count: int) -> "SurfaceExamples":
        """Return meaningless examples, for timing."""
        generator = torch.Generator().manual_seed(0)
        patch_features = torch.randint(FEATURE_MAX, (row_count, PATCH_FEATURE_COUNT), generator=generator)
        values = torch.rand(row_count, FACES_PER_PATCH, FACE_FEATURE_COUNT + 4, generator=generator).half()
        return cls(patch_features.byte(), values[..., :-4], values[..., -4:-1], values[..., -1])


def label_patches(values: np.ndarray, offset: float, source: SurfaceIndex, rng: np.random.Generator) -> SurfaceExamples:
    """Return random patches of a grid, whose `values` are in grid coordinates and whose `offset` is in cells."""
    resolution = len(values)
    surface = extract_inset_surface(values, 2 / resolution, offset)
    patches = extract_patches(values, surface)
    sizes, face_order = np.bincount(patches.patch_indices), patches.patch_indices.argsort(kind="stable")
    count = min(MAX_PATCH_COUNTS[resolution], int(MAX_PATCH_FRACTION * len(sizes)) + 1)
    rows = rng.choice(len(sizes), count, replace=False, p=sizes / sizes.sum())
    fractions = (np.arange(FACES_PER_PATCH) + rng.random((count, 1))) / FACES_PER_PATCH
    face_indices = face_order[
        (sizes.cumsum() - sizes)[rows, None] + (fractions * sizes[rows, None]).astype(int)
    ].ravel()

    faces = surface.faces[face_indices]
    centers = compute_face_planes(surface.vertices, faces)[0]
    offset_centers, offset_normals = compute_face_planes(surface.offset_vertices, faces)
    insets = offset_centers - centers
    points, normals = source.find_closest(index_to_grid_coordinates(centers + QUERY_FRACTION * insets, resolution))
    normals *= np.where(np.vecdot(normals, offset_normals + insets) < 0, -1, 1)[:, None]
    distances = np.vecdot(points - index_to_grid_coordinates(centers, resolution), normals) * PATCH_RESOLUTION / 2
    selected = patches._replace(axes=patches.axes[face_indices], signs=patches.signs[face_indices])
    face_arrays = patches.face_features[face_indices], selected.to_patch_frame(normals), distances
    return SurfaceExamples(
        torch.from_numpy(patches.features[rows] * FEATURE_MAX).round().byte(),
        *(torch.from_numpy(array).half().unflatten(0, (count, FACES_PER_PATCH)) for array in face_arrays),
    )


@dataclass(frozen=True)
class ExampleGenerator:
    """Passes meshes through a model's trained networks, so that their grids have the errors of its samples."""

    grid: GridSettings
    autoencoder: Autoencoder | None
    superres_networks: Mapping[int, Superres]  # by output resolution
    superres: SuperresTraining
    cascade_share: float  # of the inexact grids, if the model has both routes to 64³
    device: torch.device

    def generate_examples(self, meshes: Iterable[Trimesh], seed: int) -> Iterator[SurfaceExamples]:
        """Yield the examples of each grid of `meshes`, which are in grid coordinates."""
        for index, mesh in enumerate(meshes):
            rng = np.random.default_rng([seed, index])
            torch.manual_seed(rng.integers(2**63))
            scale, shift = 1 + rng.uniform(-2 * MAX_JITTER, MAX_JITTER), rng.uniform(-MAX_JITTER, MAX_JITTER, 3)
            jittered_mesh = Trimesh(scale * mesh.vertices + shift, mesh.faces, process=False)
            source = SurfaceIndex(jittered_mesh, SAMPLE_DENSITY)
            grids = [values for values in self.simulate_grids(jittered_mesh, rng) if values.min() < 0]
            for values in grids or [self.voxelize_mesh(jittered_mesh, AUTOENCODER_RESOLUTION)]:
                yield label_patches(values, self.grid.offset, source, rng)

    def voxelize_mesh(self, mesh: Trimesh, resolution: int) -> np.ndarray:
        settings = self.grid.model_copy(update={"engine": "numba"})  # mesh2sdf takes seconds for each grid
        return compute_signed_distances(mesh.vertices, mesh.faces, resolution, settings)

    @torch.no_grad()
    def simulate_grids(self, mesh: Trimesh, rng: np.random.Generator) -> list[np.ndarray]:
        """Return the values of `mesh` at 64³, and at 128³ if the model reaches it."""
        has_cascade, has_fine_network = (resolution in self.superres_networks for resolution in (64, 128))
        if rng.random() < EXACT_PROBABILITY or not (has_cascade or self.autoencoder):
            grids = [self.voxelize_mesh(mesh, AUTOENCODER_RESOLUTION)]
            if has_fine_network:
                grids.append(self.voxelize_mesh(mesh, 128) if rng.random() < 0.5 else self.upsample_grid(grids[0], 0))
            return grids
        level = self.superres.damage * rng.uniform(0.5, 1)
        if self.autoencoder and not (has_cascade and rng.random() < self.cascade_share):
            noise_scale = max(rng.uniform(-MAX_LATENT_NOISE, MAX_LATENT_NOISE), 0)
            values = self.reconstruct_grid(self.voxelize_mesh(mesh, AUTOENCODER_RESOLUTION), noise_scale)
        else:
            values = self.upsample_grid(self.voxelize_mesh(mesh, BASE_RESOLUTION), level, rng.uniform(0, level))
        return [values, self.upsample_grid(values, level)] if has_fine_network else [values]

    def reconstruct_grid(self, values: np.ndarray, noise_scale: float) -> np.ndarray:
        assert self.autoencoder
        truncation = self.autoencoder.spec.truncation
        latents = self.autoencoder.encode(self._normalize_grid(values, truncation)).mean
        noisy_latents = latents + noise_scale * latents.std() * torch.randn_like(latents)
        return self._denormalize_grid(self.autoencoder.decode(noisy_latents), truncation)

    def upsample_grid(self, values: np.ndarray, assumed_level: float, applied_level: float = 0) -> np.ndarray:
        """Degrade `values` to `applied_level`, and double its resolution with a network told `assumed_level`."""
        network, truncation = self.superres_networks[2 * len(values)], self.superres.truncation
        coarse = self._normalize_grid(values, truncation)
        if applied_level:
            coarse = degrade_field(coarse, coarse.new_full([1], applied_level))
        fine = upsample_in_one_step(network, coarse, assumed_level, self.superres.diffusion)
        return self._denormalize_grid(fine, truncation)

    def _normalize_grid(self, values: np.ndarray, truncation: float) -> Tensor:
        return normalize_tsdf(torch.from_numpy(values)[None].to(self.device), truncation * 2 / len(values))

    def _denormalize_grid(self, tsdf: Tensor, truncation: float) -> np.ndarray:
        return denormalize_tsdf(tsdf, truncation * 2 / tsdf.shape[-1])[0].contiguous().cpu().numpy()
