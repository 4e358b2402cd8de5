"""Train 3D shape generators on a folder of meshes, and turn text into closed, printable meshes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shapewright.errors import ShapewrightError

if TYPE_CHECKING:
    from shapewright.generation.model import load_model
    from shapewright.geometry.grid import Tsdf
    from shapewright.geometry.voxelize import mesh_to_tsdf

__all__ = ["ShapewrightError", "Tsdf", "load_model", "mesh_to_tsdf"]

_EXPORT_MODULES = {"Tsdf": "geometry.grid", "load_model": "generation.model", "mesh_to_tsdf": "geometry.voxelize"}


def __getattr__(name: str) -> Any:
    """Import torch and numba only for the names that need them."""
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)
