"""Sharpen an extracted surface: predict a plane for each face, and move the vertices onto those planes."""

from dataclasses import dataclass

import numpy as np
import torch

from shapewright.geometry.patches import PATCH_RESOLUTION, extract_patches
from shapewright.geometry.plane_fitting import FacePlanes, fit_vertices
from shapewright.geometry.surface import InsetSurface
from shapewright.networks.refiner import MIN_SPREAD, Refiner

SNAP_THRESHOLD = 0.04  # smaller components of a predicted normal become 0, so that level and upright faces are exact
SPREAD_SCALE = 0.1  # radians: a plane's weight falls with the square of its predicted error beyond this
ITERATION_COUNTS = {64: 30, 128: 60}  # by resolution; other grids are not refined


@dataclass(frozen=True)
class SurfaceRefiner:
    network: Refiner

    def __call__(self, values: np.ndarray, surface: InsetSurface) -> np.ndarray:
        """Return new vertices for `surface`, which was extracted from `values`."""
        if len(values) not in ITERATION_COUNTS:
            return surface.vertices
        return fit_vertices(
            surface.vertices, surface.faces, self.predict_planes(values, surface), ITERATION_COUNTS[len(values)]
        )

    @torch.no_grad()
    def predict_planes(self, values: np.ndarray, surface: InsetSurface) -> FacePlanes:
        patches, device = extract_patches(values, surface), self.network.output_layer.weight.device
        inputs = patches.features, patches.face_features, patches.patch_indices
        planes = self.network.select_planes(*(torch.from_numpy(array).to(device) for array in inputs))
        normals, distances, spreads, log_probabilities = (tensor.double().cpu() for tensor in planes)
        normals = torch.nn.functional.normalize(normals * (normals.abs() > SNAP_THRESHOLD))
        weights = log_probabilities.exp() * ((SPREAD_SCALE + MIN_SPREAD) / (SPREAD_SCALE + spreads)).square()
        distances *= len(values) / PATCH_RESOLUTION
        return FacePlanes(patches.to_grid_frame(normals.numpy()), distances.numpy(), weights.numpy())
