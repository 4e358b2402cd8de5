"""Point-cloud distances, set metrics and confidence intervals. Nothing here needs a model or a store."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shapewright.metrics.distances import chamfer_matrix, distance_matrix

__all__ = ["chamfer_matrix", "distance_matrix"]


def __getattr__(name: str) -> Any:
    """Import `distances` lazily, because it imports numba."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.distances"), name)
