"""Position and scale an input in the grid. A partial shape's bounding box differs from the complete shape's."""

import re
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from shapewright.config.networks import MAX_POINT_COUNT
from shapewright.datasets.naming import format_caption
from shapewright.errors import ShapewrightError
from shapewright.geometry.grid import LONGEST_SIDE, Frame
from shapewright.geometry.regions import EMPTY_REGION, Box, Region, compute_box_planes, parse_box_corners
from shapewright.networks.point_networks import PlacementNetwork, PlacementPrediction

COMPLETE_BOX_TOLERANCE = 0.1  # an uncut input is complete if no face of its predicted box moves farther than this
SCAN_SCALE_PRIOR = 8  # weight of the prior that a scan covers most of its object, not a small part of a larger one
MIN_CUT_GAP = 0.15  # a face is a cut if its gap to the complete box exceeds the opposite gap by this fraction


class Placement(NamedTuple):
    frame: Frame
    observed_region: Region  # where the input is complete; EMPTY_REGION if no cut was detected


def compute_bounding_box(points: np.ndarray) -> np.ndarray:
    """Return the minimum and maximum corners (2, 3) of `points` (n, 3)."""
    return np.array([points.min(0), points.max(0)])


def format_bounding_box(points: np.ndarray) -> str:
    """Format the bounding box of `points` in the syntax of --keep and --place."""
    return ",".join(f"{coordinate:.6g}" for coordinate in compute_bounding_box(points).ravel())


@torch.no_grad()
def predict_placement(network: PlacementNetwork, points: np.ndarray, is_scan: bool) -> PlacementPrediction:
    """Run `network` on the first `MAX_POINT_COUNT` points, and return its outputs without the batch dimension."""
    device = next(network.parameters()).device
    batch = torch.from_numpy(Frame.fit(points).to_grid(points[:MAX_POINT_COUNT])).float()[None]
    outputs = network(batch.to(device), torch.tensor([is_scan], device=device))
    return PlacementPrediction(*(output[0].cpu() for output in outputs))


def find_named_categories(prompt: str, categories: tuple[str, ...]) -> list[int]:
    """Return the indices of the `categories` in `prompt`, or all indices if it contains none.

    Whole words take precedence over suffixes, such as "chair" in "armchair".
    """
    names = [re.escape(format_caption(category).partition(" ")[2]) for category in categories]
    for pattern in (r"\b{}(e?s)?\b", r"{}(e?s)?\b"):
        indices = [
            index for index, name in enumerate(names) if name and re.search(pattern.format(name), prompt.lower())
        ]
        if indices:
            return indices
    return list(range(len(categories)))


def build_placement(points: np.ndarray, frame: Frame, cut_mask: np.ndarray) -> Placement:
    """`cut_mask` (2, 3) is True for each face of the bounding box of `points` at which the input was cut."""
    planes = compute_box_planes(compute_bounding_box(frame.to_grid(points)), np.eye(3))[cut_mask]
    return Placement(frame, Region((planes,)) if len(planes) else EMPTY_REGION)


def place_as_complete(points: np.ndarray, axes: np.ndarray) -> Placement:
    return Placement(Frame.fit(points, axes), EMPTY_REGION)


def place_in_box(points: np.ndarray, axes: np.ndarray, box: Box) -> Placement:
    """`box` is the bounding box of the complete shape, in source coordinates."""
    bounds = parse_box_corners(box, "--place takes auto, whole")
    lower, upper = compute_bounding_box(points)
    tolerance = 0.05 * np.ptp(bounds, axis=0).max()
    if not np.isfinite(tolerance) or (lower < bounds[0] - tolerance).any() or (upper > bounds[1] + tolerance).any():
        raise ShapewrightError(
            "--place is the bounding box of the complete shape, and must contain the input's bounding box: "
            f"{format_bounding_box(points)}."
        )
    corners = np.array(list(product(*bounds.T)))
    frame = Frame.fit(corners, axes)
    complete_box = compute_bounding_box(frame.to_grid(corners))
    gaps = np.abs(complete_box - compute_bounding_box(frame.to_grid(points)))
    return build_placement(points, frame, gaps - gaps[::-1] > MIN_CUT_GAP * np.ptp(complete_box, axis=0))


def place_with_network(
    points: np.ndarray, axes: np.ndarray, network: PlacementNetwork, is_scan: bool, prompt: str
) -> Placement:
    """Predict the placement. The leading rows of `points` must be a uniform sample of the surface."""
    fitted_frame = Frame.fit(points, axes)
    fitted_points = fitted_frame.to_grid(points)
    prediction, input_box = predict_placement(network, fitted_points, is_scan), compute_bounding_box(fitted_points)
    extents = np.ptp(input_box, axis=0)
    scales = np.clip(np.ptp(prediction.boxes.double().numpy(), axis=1) @ extents / (extents @ extents), 0.1, 1)
    logits = prediction.category_logits.numpy() + is_scan * SCAN_SCALE_PRIOR * np.log(scales)
    category_index = max(find_named_categories(prompt, network.spec.categories), key=logits.__getitem__)
    predicted_box = prediction.boxes[category_index].double().numpy()
    cut_mask = (prediction.cut_logits[category_index] > 0).numpy() & (not is_scan)
    if not cut_mask.any() and np.abs(predicted_box - input_box).max() < COMPLETE_BOX_TOLERANCE:
        return place_as_complete(points, axes)
    scale = scales[category_index]

    # Along each axis, the predicted position of an uncut face is more reliable than that of a cut face.
    weights = np.where(cut_mask, 0.01, 1)
    max_shift = LONGEST_SIDE / 2 - scale * input_box[1]
    shift = np.clip(((predicted_box - scale * input_box) * weights).sum(0) / weights.sum(0), -max_shift, max_shift)
    x, y, z = fitted_frame.to_source(-shift / scale).tolist()
    return build_placement(points, Frame((x, y, z), float(fitted_frame.scale * scale), fitted_frame.axes), cut_mask)
