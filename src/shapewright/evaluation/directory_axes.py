"""Decide how to rotate each directory's shapes into the coordinates of the references."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from shapewright.errors import ShapewrightError
from shapewright.geometry.orientation import build_axes, format_direction, parse_direction
from shapewright.geometry.writing import PRINTING_FORMATS
from shapewright.metrics.alignment import compute_descriptors, estimate_rotation

SET_NAMES = ("generated", "reference", "training")
_IDENTITY = np.eye(3)


@dataclass(frozen=True, eq=False)
class Alignment:
    """The rotation of some shapes of one set. Axes matrices are those of `geometry.orientation`."""

    set_name: str
    indices: list[int]
    rotation: np.ndarray  # applied as `points @ rotation.T`
    suggestion: np.ndarray | None  # a rotation that matches the references clearly better, but is not applied
    is_estimated: bool  # False if it follows from `--up`
    reference_axes: np.ndarray

    @property
    def is_rotated(self) -> bool:
        return not np.allclose(self.rotation, _IDENTITY)

    def describe_axes(self, rotation: np.ndarray) -> dict[str, str]:
        """Return the up and front directions of both sets that give `rotation`."""
        # The shapes determine only the relative rotation, so prefer the description with conventional up axes.
        candidates = [self.reference_axes, build_axes("y", None), build_axes("z", None)]
        is_conventional = [format_direction(axes[1] @ rotation) in ("+y", "+z") for axes in candidates]
        is_declared = not self.is_estimated and rotation is self.rotation
        reference_axes = candidates[0 if is_declared else int(np.argmax(is_conventional))]
        directions = [*(reference_axes @ rotation)[1:], *reference_axes[1:]]
        keys = ("up", "front", "reference_up", "reference_front")
        return dict(zip(keys, map(format_direction, directions), strict=True))

    def as_dict(self) -> dict[str, Any]:
        return {
            "set": self.set_name,
            "shapes": len(self.indices),
            "rotated": self.is_rotated,
            "estimated": self.is_estimated,
            **self.describe_axes(self.rotation),
            "suggestion": None if self.suggestion is None else self.describe_axes(self.suggestion),
        }


def parse_axis_options(up_options: Sequence[str], front_options: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the axes of each set that the values of `--up` and `--front` declare."""
    ups, fronts = _parse_directions(up_options, "--up"), _parse_directions(front_options, "--front")
    if set_name := min(fronts.keys() - ups.keys(), default=None):
        raise ShapewrightError(f"--front is set for the {set_name} shapes, so add --up {set_name}=AXIS.")
    return {name: build_axes(up, fronts.get(name)) for name, up in ups.items()}


def _parse_directions(options: Sequence[str], option_name: str) -> dict[str, str]:
    directions: dict[str, str] = {}
    for option in options:
        set_name, _, direction = option.rpartition("=")
        if set_name not in ("", "all", *SET_NAMES):
            raise ShapewrightError(
                f'{option_name} takes AXIS or SET=AXIS, where SET is {", ".join(SET_NAMES)} or all, got "{option}".'
            )
        parse_direction(direction, option_name)
        directions |= dict.fromkeys(SET_NAMES if set_name == "all" else [set_name or "generated"], direction)
    return directions


def align_sets(
    shapes: Mapping[str, Mapping[str, np.ndarray | None]], declared_axes: Mapping[str, np.ndarray]
) -> list[Alignment]:
    """Return the alignments of `shapes`, which maps each set's file names to their clouds.

    A set without `declared_axes` is aligned in two groups, the formats that are +Z up by convention and the others.
    The larger group of the references is the target and is not rotated.
    """
    groups: dict[tuple[str, str], dict[int, np.ndarray]] = {}
    for set_name, clouds in shapes.items():
        for index, (name, cloud) in enumerate(clouds.items()):
            is_z_up = PurePosixPath(name).suffix.lower()[1:] in PRINTING_FORMATS and set_name not in declared_axes
            if cloud is not None:
                groups.setdefault((set_name, "z" if is_z_up else "y"), {})[index] = cloud
    descriptors = {key: compute_descriptors(list(group.values())) for key, group in groups.items()}
    target = max((key for key in groups if key[0] == "reference"), key=lambda key: len(groups[key]))
    reference_axes = declared_axes.get("reference", build_axes(target[1], None))

    alignments = []
    for (set_name, format_up), group in groups.items():
        if (set_name, format_up) == target:
            continue
        is_estimated = set_name not in declared_axes
        rotation = reference_axes.T @ declared_axes.get(set_name, build_axes(format_up, None))
        # Many files ignore the convention of their format, so no rotation is as plausible as the conventional one.
        priors = [_IDENTITY, rotation] if is_estimated else [rotation]
        estimate = estimate_rotation(descriptors[set_name, format_up], descriptors[target], priors)
        if is_estimated:
            rotation, suggestion = estimate
        else:
            suggestion = estimate.suggestion if estimate.rotation is rotation else estimate.rotation
        alignments.append(Alignment(set_name, list(group), rotation, suggestion, is_estimated, reference_axes))
    return alignments
