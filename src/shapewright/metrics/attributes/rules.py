"""The geometric rules of each category.

Each `classify_*` function takes the output of `normalize_solid`, indexed [x, y, z], and returns the attribute values,
or None if the solid does not belong to the category. Thresholds are in cells. Relaxing one makes `attribute_acc`
incomparable with earlier results.
"""

import numpy as np

from shapewright.metrics.attributes.measures import (
    NORMALIZED_SIZE,
    UNKNOWN,
    Mask,
    compute_extents,
    find_components,
    find_enclosing_range,
    find_holes,
    find_true_ranges,
    project_solid,
    select_unique_match,
    slice_by_fraction,
)


def classify_chair(solid: Mask) -> dict[str, str] | None:
    """Require a thin, broad seat near half height, little volume below it, and a wide back above its rear edge."""
    height = solid.shape[1]
    areas = solid.sum(axis=(0, 2))
    seat_y = 12 + int(areas[12:].argmax()) if height > 0.85 * NORMALIZED_SIZE else 0
    if not (0.3 * height < seat_y < 0.6 * height and areas[seat_y] > 450):
        return None
    seat_layers = find_enclosing_range(areas > 0.6 * areas[seat_y], seat_y)
    if len(seat_layers) > 10 or seat_layers.start < 12:
        return None
    seats, back_tops = find_components(solid[:, seat_y]), find_components(project_solid(solid[:, -9:], 1))
    if not seats or not back_tops or min(seats[0].size) < 20 or max(seats[0].size) > 40:
        return None
    center_x, center_z = (int(value) for value in seats[0].center)
    if back_tops[0].size[0] < 0.6 * seats[0].size[0] or solid[:, -9:, center_z:].any():
        return None

    arm_region = solid[:, seat_layers.stop + 4 : seat_layers.stop + 16, center_z - 2 : center_z + 4]
    arm_coverage = [side.any(axis=(0, 1)).mean() for side in (arm_region[: center_x - 6], arm_region[center_x + 6 :])]
    return {
        "arms": select_unique_match(yes=min(arm_coverage) > 0.8, no=max(arm_coverage) < 0.2),
        "back": _classify_chair_back(project_solid(solid[:, seat_layers.stop - 2 :, :center_z], 2)),
        "base": _classify_chair_base(solid[:, : seat_layers.start]),
    }


def _classify_chair_back(front_view: Mask) -> str:
    holes = find_holes(front_view)
    vertical_count = sum(hole.size[1] > 1.5 * hole.size[0] for hole in holes)
    horizontal_count = sum(hole.size[0] > 1.3 * hole.size[1] for hole in holes)
    center_region = front_view[slice_by_fraction(len(front_view), 0.25, 0.75), :-4]
    return select_unique_match(
        solid=not holes and center_region.mean() > 0.95,
        slatted=vertical_count >= 2 and horizontal_count == 0,
        ladder=horizontal_count >= 2 and vertical_count == 0,
    )


def _classify_chair_base(base: Mask) -> str:
    leg_counts = {len(find_components(base[:, y])) for y in range(base.shape[1] - 8, base.shape[1] - 3, 2)}
    footprint = project_solid(base[:, :9], 1)
    feet = find_components(footprint)
    has_column = leg_counts == {1} and len(feet) == 1
    spoke_count = 0
    if has_column:
        x, z = np.mgrid[: footprint.shape[0], : footprint.shape[1]]
        radii = np.hypot(x - x[footprint].mean(), z - z[footprint].mean())
        spoke_count = len(find_components(footprint & (radii > 9)))
    return select_unique_match(
        legs=leg_counts == {4} and len(feet) == 4,
        rocker=leg_counts == {4} and len(feet) == 2 and all(foot.size[1] > 28 and foot.size[0] < 10 for foot in feet),
        swivel=has_column and spoke_count >= 4 and feet[0].fill_ratio < 0.6,
        pedestal=has_column and feet[0].fill_ratio > 0.68 and min(feet[0].size) > 16,
    )


def classify_sofa(solid: Mask) -> dict[str, str] | None:
    """Require the longest side along X, a thick, flat seat, and a back along the whole seat."""
    width, height, depth = solid.shape
    if width < NORMALIZED_SIZE or not (0.3 < height / width < 0.65 and 0.3 < depth / width < 0.92):
        return None
    height_map = compute_extents(solid, 1)
    top_view = height_map > 0
    seat_y = int(np.percentile(height_map[top_view], 30))
    if not 8 <= seat_y <= height - 6:
        return None
    is_seat, is_above_seat = abs(height_map - seat_y) <= 2, height_map >= seat_y + 3
    front_z, rear_z = compute_extents(top_view, 1), top_view.argmax(axis=1)
    above_seat_z = compute_extents(is_above_seat, 1)  # the front edge of the back or of an arm, for each x
    has_back = (above_seat_z > 0) & (above_seat_z - rear_z < 13) & (is_seat.sum(axis=1) >= 7)
    if has_back[slice_by_fraction(width, 0.25, 0.75)].mean() < 0.85 or solid[:, seat_y - 5][top_view].mean() < 0.8:
        return None

    left, right = slice_by_fraction(width, 0.15, 0.28), slice_by_fraction(width, 0.72, 0.85)
    depth_difference = abs(np.median(front_z[left]) - np.median(front_z[right]))
    ends = (slice_by_fraction(width, 0.05, 0.12), slice_by_fraction(width, 0.88, 0.95))
    rear_offsets = [np.median(rear_z[end]) - np.median(rear_z[slice_by_fraction(width, 0.4, 0.6)]) for end in ends]
    sides = (slice(width // 3), slice(-width // 3, None))
    seat_depth = min(front_z[side].max() for side in sides)
    arm_coverage = [above_seat_z[side].max() / seat_depth for side in sides]
    contact_fraction = solid[:, 1].sum() / top_view.sum()
    return {
        "arms": select_unique_match(yes=min(arm_coverage) > 0.85, no=max(arm_coverage) < 0.78),
        "layout": select_unique_match(
            straight=depth_difference <= 3 and max(rear_offsets) < 3,
            chaise=depth_difference >= 8 and max(rear_offsets) < 3,
            curved=min(rear_offsets) >= 3,
        ),
        "base": select_unique_match(
            legs=contact_fraction < 0.3 and len(find_components(solid[:, 2])) >= 4, floor=contact_fraction > 0.7
        ),
    }


def classify_table(solid: Mask) -> dict[str, str] | None:
    """Require a thin, unbroken top that covers all other parts, with mostly empty space below it."""
    width, height, depth = solid.shape
    if width < 0.9 * NORMALIZED_SIZE or depth < 0.42 * width or height < 14:
        return None
    top = project_solid(solid[:, -3:], 1)
    is_plate = solid.sum(axis=(0, 2)) > 0.38 * top.sum()
    plates = find_true_ranges(is_plate)
    if top.mean() < 0.68 or top.sum() < 0.9 * project_solid(solid, 1).sum() or not plates:
        return None
    if plates[-1].stop < height - 2 or len(plates[-1]) > 10 or (~is_plate).sum() < 4:
        return None

    shelves = [plate for plate in plates[:-1] if plate.start >= 4]
    leg_layers = 2 + np.flatnonzero(~is_plate[2 : plates[-1].start])
    has_equal_sides, is_elongated = depth > 0.86 * width, depth < 0.78 * width
    has_corners, is_elliptical = top.mean() > 0.91, top.mean() < 0.86
    return {
        "height": select_unique_match(low=height < 0.5 * width, tall=height > 0.54 * width),
        "top": select_unique_match(
            rectangular=is_elongated and has_corners,
            square=has_equal_sides and has_corners,
            round=has_equal_sides and is_elliptical,
            oval=is_elongated and is_elliptical,
        ),
        "base": _classify_table_base(solid[:, : plates[-1].start], leg_layers),
        "shelf": select_unique_match(yes=len(shelves) == 1, no=not shelves),
    }


def _classify_table_base(base: Mask, leg_layers: np.ndarray) -> str:
    feet = find_components(project_solid(base[:, :3], 1))
    if not feet or not len(leg_layers):
        return UNKNOWN
    leg_counts = np.array([len(find_components(base[:, y])) for y in leg_layers])
    side_view = project_solid(base, 0)
    layer_depths = (compute_extents(side_view, 1) - side_view.argmax(axis=1))[leg_layers]
    footprint_depth = np.ptp(np.flatnonzero(side_view[:3].any(axis=0))) + 1
    is_constricted = layer_depths.min() < 0.62 * footprint_depth
    is_continuous = (leg_counts >= 1).all()
    is_straight = is_continuous and not is_constricted
    return select_unique_match(
        legs=len(feet) == 4 and is_straight and (leg_counts == 4).mean() > 0.7,
        crossed=len(feet) == 4 and is_constricted and (leg_counts >= 2).all() and (leg_counts == 2).any(),
        panels=len(feet) == 2 and is_straight and all(foot.size[1] > 2 * foot.size[0] for foot in feet),
        pedestal=len(feet) == 1 and is_constricted and is_continuous and (leg_counts == 1).mean() > 0.9,
    )


def classify_bed(solid: Mask) -> dict[str, str] | None:
    """Require the longest side along Z, a thick, flat mattress, and a pillow or a board above it at the -Z end."""
    width, height, depth = solid.shape
    if depth < 0.95 * NORMALIZED_SIZE or not 0.45 < width / depth < 0.95:
        return None
    height_map = compute_extents(solid[slice_by_fraction(width, 0.3, 0.7), :, slice_by_fraction(depth, 0.4, 0.8)], 1)
    mattress_y = int(np.median(height_map))
    if not 8 <= mattress_y <= 22 or (abs(height_map - mattress_y) <= 2).mean() < 0.9:
        return None
    if solid[:, mattress_y - 5].mean() < 0.8 or solid[:, mattress_y:, :12].any(axis=(1, 2)).mean() < 0.4:
        return None

    is_tall = height - mattress_y > 25
    posts = find_components(solid[:, height - 8]) if is_tall else []
    interior = solid[4:-4, mattress_y - 2 : height - 7 if is_tall else height]  # excludes canopy posts and rails
    head_view, foot_view = project_solid(interior[..., :5], 2), project_solid(interior[..., -5:], 2)
    head_heights = compute_extents(head_view, 1) - 2
    center_height = head_heights[slice_by_fraction(len(head_view), 0.4, 0.6)].mean()
    arch_height = center_height - max(head_heights[:3].min(), head_heights[-3:].min())
    holes = find_holes(np.pad(head_view, ((1, 1), (0, 0)), constant_values=True))
    has_panel = center_height >= 8 and not holes
    footboard_height = np.percentile(compute_extents(foot_view, 1), 50) - 2
    return {
        "width": select_unique_match(single=width < 0.66 * depth, double=width > 0.7 * depth),
        "headboard": select_unique_match(
            none=np.percentile(head_heights, 80) <= 4,
            flat=has_panel and arch_height < 2,
            arched=has_panel and arch_height >= 2.5,
            slatted=center_height >= 8 and len(holes) >= 2,
        ),
        "footboard": select_unique_match(yes=footboard_height >= 4, no=footboard_height <= 2),
        "canopy": select_unique_match(yes=len(posts) == 4, no=not is_tall),
    }


def classify_lamp(solid: Mask) -> dict[str, str] | None:
    """Require a round, upright shade near the top, on a much thinner support.

    The radius of a layer is that of a disk with the area of the layer's largest component.
    """
    height = solid.shape[1]
    if height < 0.85 * NORMALIZED_SIZE:
        return None
    sections = [find_components(solid[:, y]) for y in range(height)]
    radii = np.array([np.sqrt(components[0].area / np.pi) if components else 0.0 for components in sections])
    widest_y = height // 2 + int(radii[height // 2 :].argmax())
    shade_radius = radii[widest_y]
    if not 6.5 < shade_radius < 21 or not solid.any(axis=(0, 2)).all():
        return None
    shade_layers, disk = find_enclosing_range(radii > 0.6 * shade_radius, widest_y), sections[widest_y][0]
    if not (6 <= len(shade_layers) <= 30 and shade_layers.start > 10 and shade_layers.stop > 0.62 * height):
        return None
    if not 0.68 < disk.fill_ratio < 0.9 or max(disk.size) > 1.25 * min(disk.size):
        return None
    center_offsets = [np.hypot(*np.subtract(sections[y][0].center, disk.center)) for y in shade_layers]
    if np.percentile(center_offsets, 80) > 2 or solid[:, 5 : shade_layers.start].sum(axis=(0, 2)).min() > 110:
        return None

    # The fractions of the shade's height over which it tapers, below and above its widest layers.
    widest_indices = np.flatnonzero(radii[shade_layers] > 0.88 * shade_radius)
    lower_taper = widest_indices[0] / len(shade_layers)
    upper_taper = (len(shade_layers) - 1 - widest_indices[-1]) / len(shade_layers)
    has_flat_bottom = lower_taper < 0.14
    feet = find_components(project_solid(solid[:, :3], 1))
    has_one_foot = len(feet) == 1 and min(feet[0].size) >= 8
    shade_offset = np.hypot(*np.subtract(feet[0].center, disk.center)) if has_one_foot else 0.0
    support_radius = np.percentile(radii[7 : shade_layers.start], 60)
    return {
        "height": select_unique_match(
            floor=shade_radius < 0.235 * NORMALIZED_SIZE, table=shade_radius > 0.245 * NORMALIZED_SIZE
        ),
        "shade": select_unique_match(
            drum=has_flat_bottom and upper_taper < 0.15,
            dome=has_flat_bottom and 0.2 < upper_taper < 0.48,
            cone=has_flat_bottom and upper_taper > 0.52,
            globe=not has_flat_bottom and 0.1 < upper_taper < 0.35,
        ),
        "base": select_unique_match(
            stem=has_one_foot and shade_offset < 4 and support_radius < 4.5,
            vase=has_one_foot and shade_offset < 4 and support_radius > 6,
            arc=has_one_foot and shade_offset > 10 and support_radius < 4.5,
            tripod=len(feet) == 3,
        ),
    }


def classify_shelf(solid: Mask) -> dict[str, str] | None:
    """Require a shallow solid whose front has at least three thin, separate boards, one of them at the top."""
    width, height, depth = solid.shape
    if not 0.15 * NORMALIZED_SIZE < depth < 0.4 * NORMALIZED_SIZE or min(width, height) < 0.35 * NORMALIZED_SIZE:
        return None
    coverage = solid[slice_by_fraction(width, 0.15, 0.85), :, slice_by_fraction(depth, 0.55, 0.8)].mean(axis=(0, 2))
    boards = find_true_ranges(coverage > 0.6)
    if len(boards) < 3 or max(map(len, boards)) > 7 or boards[-1].stop < height - 2 or boards[0].start > 9:
        return None
    gap_layers = [y for y in range(boards[0].stop, boards[-1].start) if coverage[y] <= 0.6]
    front_view = project_solid(solid, 2)
    if min(front_view[side, gap_layers].any(axis=0).mean() for side in (slice(6), slice(-6, None))) < 0.9:
        return None

    back_coverage = front_view[slice_by_fraction(width, 0.2, 0.8), gap_layers].mean()
    tier_count = len(boards) - 1
    return {
        "shape": select_unique_match(tall=height > 1.2 * width, wide=height < 0.9 * width),
        "tiers": select_unique_match(
            two=tier_count == 2, three=tier_count == 3, four=tier_count == 4, five=tier_count == 5
        ),
        "back": select_unique_match(open=back_coverage < 0.5, closed=back_coverage > 0.9),
    }
