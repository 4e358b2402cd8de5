"""Preserve the known region of an input mesh during and after sampling (Diffusion-SDF, section 3.2)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import map_coordinates
from torch import Tensor
from trimesh import Trimesh

from shapewright.config.networks import AUTOENCODER_RESOLUTION, PATCH_SIZE
from shapewright.config.training import GuidedSampler
from shapewright.diffusion.forward_process import NoiseLevel
from shapewright.diffusion.samplers import (
    SAMPLERS,
    CleanEstimator,
    NoiseSampler,
    create_clean_estimator,
    select_noise_levels,
    take_ancestral_step,
)
from shapewright.generation.sampling import SAMPLING_BATCH_SIZE
from shapewright.generation.text import TextGenerator, TextRequest
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.regions import Region
from shapewright.geometry.settings import GridSettings
from shapewright.geometry.voxelize import compute_signed_distances
from shapewright.networks.blocks import space_to_depth
from shapewright.runtime.devices import create_autocast

CHAMFER_WIDTH = 2.0  # cells inside the known region, in addition to the offset, where new material may be added
SEAM_TOLERANCE = 0.9  # cells; a seam error up to this is corrected fully, and from twice this not at all
SEAM_FALLOFF = 0.16  # distance over which a seam correction decays to 0, as a fraction of the grid's side length


class DistanceBounds(NamedTuple):
    """Per-cell constraints on a result's signed distances. All arrays are (n, n, n), in cells."""

    input_distances: np.ndarray  # signed distances of the input mesh
    known_depths: np.ndarray  # distance to the boundary of the known region, positive inside
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True)
class KnownGeometry:
    """The input mesh, and the regions in which a result must agree with it."""

    mesh: Trimesh  # in the grid's frame
    solid_region: Region  # where its material is preserved
    known_region: Region  # where its empty space is preserved too
    grid: GridSettings
    _bounds_cache: dict[int, DistanceBounds] = field(default_factory=dict)

    def get_bounds(self, resolution: int) -> DistanceBounds:
        """Return bounds that coincide in the known region and diverge at 45° from its boundary.

        Known and generated material therefore join in a chamfer instead of a step.
        """
        if resolution not in self._bounds_cache:
            grid, mesh = self.grid.for_partial_shapes, self.mesh
            distances = compute_signed_distances(mesh.vertices, mesh.faces, resolution, grid) * (resolution / 2)
            depths = self.known_region.compute_cell_depths(resolution)
            lower = np.minimum(distances, np.minimum(distances, CHAMFER_WIDTH) + depths - grid.offset - CHAMFER_WIDTH)
            upper = distances - np.minimum(self.solid_region.compute_cell_depths(resolution), 0)
            self._bounds_cache[resolution] = DistanceBounds(distances, depths, lower, upper)
        return self._bounds_cache[resolution]

    def blend_shape(self, shape: Tsdf) -> Tsdf:
        """Return `shape` with its seam corrected and its distances clamped to the bounds."""
        bounds = self.get_bounds(shape.resolution)
        values = self._correct_seam(shape).clip(bounds.lower, bounds.upper) * shape.cell_size
        return replace(shape, values=values.clip(-shape.truncation, shape.truncation))

    def _correct_seam(self, shape: Tsdf) -> np.ndarray:
        """Return the distances of `shape` in cells, with small errors at the seam extrapolated outward and removed.

        A large error indicates a different design, not a misalignment, and is not corrected.
        """
        bounds, truncation = self.get_bounds(shape.resolution), shape.truncation / shape.cell_size
        values, falloff = shape.values / shape.cell_size, SEAM_FALLOFF * shape.resolution
        seam_distances = self.grid.offset + CHAMFER_WIDTH - bounds.known_depths
        indices = np.nonzero((seam_distances > 0) & (seam_distances < falloff) & (np.abs(values) < truncation))
        directions = np.array([gradient[indices] for gradient in np.gradient(bounds.known_depths)])
        seam_points = np.add(indices, seam_distances[indices] * directions)
        differences = bounds.input_distances.clip(-truncation, truncation) - values
        seam_errors = map_coordinates(differences, seam_points, order=1, mode="nearest")
        weights = np.clip(2 - np.abs(seam_errors) / SEAM_TOLERANCE, 0, 1)
        values[indices] += seam_errors * weights * (1 - seam_distances[indices] / falloff)
        return values


class InpaintingConstraint(NamedTuple):
    known_values: Tensor
    known_mask: Tensor  # True where `known_values` determines the sample
    project_estimate: Callable[[Tensor], Tensor]  # makes a clean estimate satisfy the remaining constraints
    resample_count: int


def replace_known_values(noisy: Tensor, constraint: InpaintingConstraint, level: NoiseLevel, noise: Tensor) -> Tensor:
    """Set `noisy` to the known values, noised to `level`, where the mask is True (Diffusion-SDF, Eq. 7)."""
    return torch.where(constraint.known_mask, level.add_noise(constraint.known_values, noise), noisy)


def sample_repaint(
    estimate_clean: CleanEstimator,
    levels: Sequence[NoiseLevel],
    sample_noise: NoiseSampler,
    x: Tensor,
    constraint: InpaintingConstraint,
) -> Tensor:
    """Ancestral sampling with RePaint resampling (Lugmayr et al. 2022).

    Each step is renoised and repeated `constraint.resample_count` times to harmonize the known and generated parts.
    """

    def estimate_constrained(x: Tensor, level: NoiseLevel) -> Tensor:
        estimate = constraint.project_estimate(estimate_clean(x, level))
        return torch.where(constraint.known_mask, constraint.known_values, estimate)

    for level, next_level in pairwise(levels):
        for repeat_index in range(constraint.resample_count + 1):
            if repeat_index:
                signal_ratio = level.signal / next_level.signal
                x = signal_ratio * x + (1 - signal_ratio**2).sqrt() * sample_noise()
            x = replace_known_values(x, constraint, level, sample_noise())
            x = take_ancestral_step(x, estimate_constrained(x, level), level, next_level, sample_noise())
    return estimate_constrained(replace_known_values(x, constraint, levels[-1], sample_noise()), levels[-1])


def normalize_distances(generator: TextGenerator, distances: np.ndarray) -> Tensor:
    """Convert signed distances in cells to an autoencoder input with batch size 1."""
    batch = torch.tensor(distances, dtype=torch.float32, device=generator.device)[None]
    return generator.autoencoder.normalize_tsdf(batch)


def encode_latents(generator: TextGenerator, normalized_tsdfs: Tensor) -> Tensor:
    return generator.autoencoder.encode(normalized_tsdfs).mean * generator.metadata.latent_scale


def build_latent_constraint(
    generator: TextGenerator, known_geometry: KnownGeometry, resample_count: int
) -> InpaintingConstraint:
    """Translate distance bounds to the latent space.

    A patch's latent depends only on that patch, so a fully known patch has a known latent. A patch that the boundary
    of the known region crosses is decoded, clamped to its bounds and encoded again.
    """
    bounds = known_geometry.get_bounds(AUTOENCODER_RESOLUTION)
    # Normalization reverses the order: a lower distance is a higher normalized value.
    maximum, minimum = normalize_distances(generator, bounds.lower), normalize_distances(generator, bounds.upper)

    def project_latents(latents: Tensor) -> Tensor:
        decoded = generator.autoencoder.decode(latents / generator.metadata.latent_scale).float().clamp(0, 2)
        return latents + encode_latents(generator, decoded.clamp(minimum, maximum)) - encode_latents(generator, decoded)

    known_mask = space_to_depth(maximum == minimum, PATCH_SIZE).all(1, keepdim=True)
    return InpaintingConstraint(encode_latents(generator, minimum), known_mask, project_latents, resample_count)


@torch.no_grad()
def sample_edits(
    generator: TextGenerator,
    requests: Sequence[TextRequest],
    empty_tokens: np.ndarray,
    sampler: GuidedSampler,
    known_geometry: KnownGeometry,
    strength: float,
    resample_count: int,
) -> Iterator[Tsdf]:
    """Noise the input to the fraction `strength` of the schedule, and denoise it conditioned on each prompt.

    With `strength` 1 sampling starts from pure noise, and only the known region depends on the input.
    """
    diffusion = generator.metadata.diffusion
    levels = select_noise_levels(diffusion, sampler, generator.device, strength)
    for start in range(0, len(requests), SAMPLING_BATCH_SIZE):
        batch = requests[start : start + SAMPLING_BATCH_SIZE]
        denoiser = generator.bind_prompts(batch, empty_tokens, sampler.guidance)
        estimate_clean = create_clean_estimator(denoiser, diffusion)
        sample_noise = generator.create_latent_noise_sampler(batch)
        with create_autocast(generator.device):
            latents = sample_noise()
            if strength < 1:
                distances = known_geometry.get_bounds(AUTOENCODER_RESOLUTION).input_distances
                latents = levels[0].add_noise(
                    encode_latents(generator, normalize_distances(generator, distances)), latents
                )
            if known_geometry.solid_region.polytopes:
                constraint = build_latent_constraint(generator, known_geometry, resample_count)
                latents = sample_repaint(estimate_clean, levels, sample_noise, latents, constraint)
            else:
                latents = SAMPLERS[sampler.method](estimate_clean, levels, sample_noise, latents)
        yield from generator.decode_latents(latents / generator.metadata.latent_scale)
