"""The surface refiner: from the field around a patch, the planes on which its faces should lie.

Each patch gets a mixture of a few planes, and each face selects one. A crease between two planes is therefore sharp.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shapewright.config.networks import FACE_FEATURE_COUNT, PATCH_FEATURE_COUNT, RefinerSettings
from shapewright.networks.blocks import zero_parameters

COMPONENT_COUNT = 3
OUTPUT_COUNT = 6  # for each component: the normal, the distance, the spread and the logit
OUTPUT_SCALE = 0.25
MIN_SPREAD = 0.02  # radians


class Planes(NamedTuple):
    normals: Tensor  # (..., 3): unit vectors in the patch's frame
    distances: Tensor  # from the face's center to the plane, along the normal, in cells of the 64³ grid
    spreads: Tensor  # the scale of the normal's error, in radians
    log_probabilities: Tensor  # within the face's mixture

    @classmethod
    def from_outputs(cls, outputs: Tensor, log_probabilities: Tensor) -> "Planes":
        """`outputs` is (..., OUTPUT_COUNT)."""
        spreads = MIN_SPREAD + F.softplus(outputs[..., 4] - 1.5)
        return cls(F.normalize(outputs[..., :3], dim=-1), outputs[..., 3], spreads, log_probabilities)


class Refiner(nn.Module):
    """An MLP maps a patch to a matrix, which maps the features of each of its faces to a mixture of `Planes`."""

    def __init__(self, spec: RefinerSettings) -> None:
        super().__init__()
        self.spec, width = spec, spec.width
        self.input_layer = nn.Linear(PATCH_FEATURE_COUNT, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), zero_parameters(nn.Linear(width, width))
            )
            for _ in range(spec.blocks)
        )
        self.output_norm = nn.LayerNorm(width)
        self.output_layer = nn.Linear(width, FACE_FEATURE_COUNT * COMPONENT_COUNT * OUTPUT_COUNT)
        with torch.no_grad():  # every component starts near the patch's mean normal, each tilted in its own way
            normals = 0.5 * torch.eye(COMPONENT_COUNT, OUTPUT_COUNT) + torch.eye(1, OUTPUT_COUNT)
            self.output_layer.bias[: normals.numel()] = normals.flatten() / OUTPUT_SCALE

    def compute_matrices(self, patch_features: Tensor) -> Tensor:
        """Return (patches, FACE_FEATURE_COUNT, COMPONENT_COUNT * OUTPUT_COUNT)."""
        hidden = self.input_layer(4 * patch_features - 1.5)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        with torch.autocast(hidden.device.type, enabled=False):  # bfloat16 does not resolve a normal well enough
            matrices = OUTPUT_SCALE * self.output_layer(self.output_norm(hidden.float()))
        return matrices.unflatten(1, (FACE_FEATURE_COUNT, -1))

    def forward(self, patch_features: Tensor, face_features: Tensor) -> Planes:
        """Map `face_features` (patches, faces, FACE_FEATURE_COUNT) to (patches, faces, COMPONENT_COUNT) planes."""
        matrices = self.compute_matrices(patch_features)
        with torch.autocast(matrices.device.type, enabled=False):
            outputs = (face_features @ matrices).unflatten(-1, (COMPONENT_COUNT, OUTPUT_COUNT))
        return Planes.from_outputs(outputs, outputs[..., -1].log_softmax(-1))

    def select_planes(self, patch_features: Tensor, face_features: Tensor, patch_indices: Tensor) -> Planes:
        """Return the most probable plane of each row of `face_features`. Patches may differ in their face counts."""
        matrix_rows = self.compute_matrices(patch_features).flatten(0, 1)
        columns = torch.arange(FACE_FEATURE_COUNT, device=patch_indices.device)
        row_indices = FACE_FEATURE_COUNT * patch_indices[:, None] + columns
        outputs = F.embedding_bag(row_indices, matrix_rows, mode="sum", per_sample_weights=face_features)
        outputs = outputs.unflatten(-1, (COMPONENT_COUNT, OUTPUT_COUNT))
        log_probabilities, components = outputs[..., -1].T.contiguous().log_softmax(0).max(0)
        return Planes.from_outputs(outputs.take_along_dim(components[:, None, None], 1)[:, 0], log_probabilities)
