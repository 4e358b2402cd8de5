"""The `one_piece` and `intact` metrics."""

from collections.abc import Iterable

from shapewright.geometry.components import MeshValidity, check_mesh_validity
from shapewright.metrics.intervals import Scores, estimate_success_rate

__all__ = ["MeshValidity", "check_mesh_validity", "score_mesh_validity"]


def score_mesh_validity(validities: Iterable[MeshValidity]) -> Scores:
    """Return the percentages of connected and of intact shapes. `validities` must not be empty."""
    is_connected, is_intact = zip(*validities, strict=True)
    return {"one_piece": estimate_success_rate(is_connected), "intact": estimate_success_rate(is_intact)}
