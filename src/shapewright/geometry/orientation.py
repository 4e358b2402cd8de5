"""Up and front directions. An axes matrix has three rows: the grid's +X, +Y and +Z in source coordinates."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from shapewright.errors import ShapewrightError

Direction = str | Sequence[float]

AXES = {
    f"{symbol}{name}": sign * np.eye(3)[axis]
    for axis, name in enumerate("xyz")
    for symbol, sign in (("+", 1), ("-", -1))
}


def parse_direction(direction: Direction, parameter_name: str) -> np.ndarray:
    """Return the unit vector for an axis name, such as "z" or "-y", or for three numbers."""
    if isinstance(direction, str):
        axis_name = "".join(direction.lower().replace("−", "-").split())
        if (axis := AXES.get(axis_name, AXES.get(f"+{axis_name}"))) is not None:
            return axis
    components = direction.replace(",", " ").split() if isinstance(direction, str) else direction
    try:
        vector = np.array(components, dtype=float).reshape(3)
    except (ValueError, TypeError):
        vector = np.zeros(3)
    if not 0 < np.linalg.norm(vector) < np.inf:
        raise ShapewrightError(f'{parameter_name} takes an axis, such as z or -y, or three numbers, got "{direction}".')
    return vector / np.linalg.norm(vector)


def format_direction(direction: np.ndarray) -> str:
    """Invert `parse_direction`."""
    matching_names = (name for name, axis in AXES.items() if np.allclose(axis, direction))
    return next(matching_names, ",".join(f"{component:.3f}" for component in direction))


def format_up_and_front(axes: ArrayLike) -> tuple[str, str]:
    """Invert `build_axes`."""
    _, up, front = map(format_direction, np.asarray(axes))
    return up, front


def build_axes(up: Direction, front: Direction | None, prefix: str = "--") -> np.ndarray:
    """Return right-handed axes. `prefix` precedes the parameter names in error messages.

    `front` defaults to +Z if `up` is nearest to X or Y, and otherwise follows Blender: -Y when +Z is up.
    """
    y = parse_direction(up, f"{prefix}up")
    default_front = AXES["+z"] if np.abs(y).argmax() < 2 else AXES["-y"] * np.sign(y[2])
    z = default_front if front is None else parse_direction(front, f"{prefix}front")
    x = np.cross(y, z)
    if np.linalg.norm(x) < 0.1:
        raise ShapewrightError(
            f"{prefix}up ({format_direction(y)}) and {prefix}front ({format_direction(z)}) are parallel. "
            "Choose perpendicular directions."
        )
    x /= np.linalg.norm(x)
    return np.array([x, y, np.cross(x, y)]) + 0.0  # adding zero converts -0.0 to 0.0


# The 24 rotations of a cube, as axes: 4 fronts for each up direction of AXES. Each group starts with its default front.
ROTATIONS = np.array(
    [
        np.linalg.matrix_power(build_axes("+y", "+x"), turn_count) @ build_axes(up, None) + 0.0
        for up in AXES
        for turn_count in range(4)
    ]
)


def find_rotation_indices(matrices: np.ndarray) -> np.ndarray:
    """Return the index in ROTATIONS of the rotation nearest to each of `matrices` (..., 3, 3)."""
    return np.einsum("...ij,rij->...r", matrices, ROTATIONS).argmax(axis=-1)


def list_cell_permutations(resolution: int) -> np.ndarray:
    """Return (24, resolution³) indices: `grid.ravel()[indices[r]]` is the grid of the points `@ ROTATIONS[r].T`."""
    offsets = np.indices((resolution,) * 3).reshape(3, -1).T - (resolution - 1) / 2
    cells = np.rint(offsets @ ROTATIONS + (resolution - 1) / 2).astype(np.intp)
    return cells @ (resolution**2, resolution, 1)
