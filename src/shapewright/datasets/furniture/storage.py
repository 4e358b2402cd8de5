"""Mesh generators for cabinets, desks and shelves."""

from itertools import pairwise

import numpy as np
from numpy.random import Generator

from shapewright.datasets.furniture.primitives import (
    Interval,
    Part,
    Y,
    Z,
    add_reflections,
    extrude_outline,
    make_arc,
    make_box,
    make_rod,
    make_rounded_box,
    make_rounded_rectangle,
    make_slab,
    reflect_randomly,
    repeat_at_corners,
    sweep_section,
)
from shapewright.datasets.furniture.schema import Assembly, AttributeValues, Category, Terms

PANEL_MARGIN = 2.0  # on each side of a drawer or door panel
# Kind -> half width, height, half depth, columns and rows of panels, and height in meters.
CABINET_DIMENSIONS = {
    "wardrobe": (15, 50, 7.5, 2, 1, 2.0),
    "dresser": (25, 34, 10, 2, 3, 0.85),
    "chest": (17, 50, 10, 1, 4, 1.15),
    "nightstand": (21, 50, 17, 1, 2, 0.55),
    "sideboard": (25, 24, 7.5, 3, 1, 0.8),
    "media": (25, 17.5, 7.5, 3, 1, 0.5),
    "filing": (10.5, 50, 12.5, 1, 3, 1.1),
}
TIER_COUNTS = {"two": 2, "three": 3, "four": 4, "five": 5}


def _build_front_panels(x: Interval, y: Interval, z: float, column_count: int, row_count: int) -> list[Part]:
    """Build drawers with a central handle or, if `row_count` is 1, doors with a handle on the side nearer x = 0.

    Panels protrude from the body far enough to be visible in a 64³ grid.
    """
    parts = []
    for left, right in pairwise(np.linspace(*x, column_count + 1)):
        for bottom, top in pairwise(np.linspace(*y, row_count + 1)):
            panel_x, panel_y = (left + PANEL_MARGIN, right - PANEL_MARGIN), (bottom + PANEL_MARGIN, top - PANEL_MARGIN)
            parts.append(make_box(panel_x, panel_y, (z - 1, z + 1.4)))
            center_x, center_y = (left + right) / 2, (bottom + top) / 2
            if row_count > 1:
                half_x, half_y = min((right - left) / 7, 4), 1.0
            else:
                half_x, half_y = 1.0, min((top - bottom) / 7, 4)
                center_x -= np.sign(round(center_x)) * ((right - left) / 2 - PANEL_MARGIN - 2)
            handle_x, handle_y = (center_x - half_x, center_x + half_x), (center_y - half_y, center_y + half_y)
            parts.append(make_box(handle_x, handle_y, (z, z + 3.2)))
    return parts


def build_cabinet(attributes: AttributeValues, rng: Generator) -> Assembly:
    """Build a body with drawers or doors, and optional legs."""
    half_width, height, half_depth, column_count, row_count, height_meters = CABINET_DIMENSIONS[attributes["kind"]]
    x_scale, y_scale, z_scale = rng.uniform(0.9, 1.1, 3)
    half_width, height = (half_width, height * y_scale) if half_width == 25 else (half_width * x_scale, height)
    half_depth *= z_scale
    has_legs, leg_scale = attributes["base"] == "legs", max(0.8 / height_meters, 1) if half_width < 25 else 1
    bottom = has_legs * rng.uniform(5, 6.5) * leg_scale
    x, y, z = (0.7 - half_width, half_width - 0.7), (bottom, height - 2), (-half_depth, half_depth)
    parts = [make_rounded_box((-half_width, half_width), (height - 2.2, height), (z[0], z[1] + 1.2), 0.6, Y)]
    if attributes["kind"] == "media":
        parts += [make_box(x, (bottom, bottom + 2.2), z), make_box(x, y, (-half_depth, 2.2 - half_depth))]
        parts += add_reflections([make_box((9, x[1]), y, z), *_build_front_panels((9, x[1]), y, half_depth, 1, 1)])
    else:
        parts += [make_box(x, y, z), *_build_front_panels(x, y, half_depth, column_count, row_count)]
    if has_legs:
        leg_bottom, leg_top = (half_width - 3, 0, half_depth - 2), (half_width - 4, bottom + 0.5, half_depth - 2.5)
        parts += repeat_at_corners(make_rod(leg_bottom, leg_top, 1.2, rng.uniform(1.6, 2.1)))
    return parts, height_meters / height


CABINET = Category(
    name="cabinet",
    nouns=("cabinet", "cupboard"),
    attributes={
        "kind": {
            "wardrobe": Terms(nouns=("wardrobe", "armoire", "two-door wardrobe"), features=("two tall doors",)),
            "dresser": Terms(nouns=("dresser", "wide dresser", "six-drawer dresser"), features=("six drawers",)),
            "chest": Terms(nouns=("chest of drawers", "tall dresser", "tallboy"), features=("four drawers",)),
            "nightstand": Terms(nouns=("nightstand", "bedside table", "bedside cabinet"), features=("two drawers",)),
            "sideboard": Terms(nouns=("sideboard", "buffet", "credenza"), features=("three doors",)),
            "media": Terms(nouns=("TV stand", "media console", "TV cabinet"), features=("an open middle",)),
            "filing": Terms(nouns=("filing cabinet", "file cabinet"), features=("three deep drawers",)),
        },
        "base": {
            "legs": Terms(adjectives=("raised",), supports=("legs", "short legs", "tapered legs")),
            "floor": Terms(adjectives=("legless",), features=("no legs",), supports=("a solid base",)),
        },
    },
    build_parts=build_cabinet,
    excluded=({"kind": "filing", "base": "legs"},),
)


def build_desk(attributes: AttributeValues, rng: Generator) -> Assembly:
    """Build a top with drawers on zero, one or two sides, and an optional hutch."""
    height, half_depth = rng.uniform(25, 28), rng.uniform(10, 12.5)
    underside, drawer_x, z = height - 2.3, (24 - rng.uniform(12.5, 14.5), 24), half_depth - 1.5
    base_top = underside + 0.5
    parts = [make_slab(make_rounded_rectangle(25, half_depth, 1), (underside, height), 0.5)]
    drawers = [
        make_box(drawer_x, (0, base_top), (-z, z - 1)),
        *_build_front_panels(drawer_x, (0, underside), z - 1, 1, 3),
    ]
    if rng.random() < 0.6:
        support = add_reflections([make_rod((22.7, 0, z - 0.5), (22.7, base_top, z - 0.5), 1.15, 1.4, 4)], Z)
    else:
        support = [make_box((21.7, 24), (0, base_top), (-z, z))]
    if attributes["drawers"] == "none":
        parts += [*add_reflections(support), make_box((-23, 23), (underside - 4, base_top), (-z, 2.2 - z))]
    else:
        opposite_side = drawers if attributes["drawers"] == "both" else support
        parts += [*drawers, *(part * (-1, 1, 1) for part in opposite_side)]
    if attributes["hutch"] == "yes":
        hutch_top, hutch_z = height + rng.uniform(17, 20), (-half_depth, 8 - half_depth)
        parts += add_reflections([make_box((22, 24.2), (height - 1, hutch_top), hutch_z)])
        parts += [make_box((-23, 23), (y - 2.2, y), hutch_z) for y in (hutch_top, hutch_top - 8.5)]
    return reflect_randomly(parts, rng), 0.75 / height


DESK = Category(
    name="desk",
    nouns=("desk", "office desk", "writing desk", "computer desk"),
    attributes={
        "drawers": {
            "none": Terms(features=("no drawers",)),
            "one": Terms(features=("drawers on one side", "three drawers", "drawers")),
            "both": Terms(nouns=("executive desk",), features=("drawers on both sides", "six drawers")),
        },
        "hutch": {
            "yes": Terms(features=("a hutch", "shelves on top")),
            "no": Terms(features=("no hutch", "a clear top")),
        },
    },
    build_parts=build_desk,
)


def build_shelf(attributes: AttributeValues, rng: Generator) -> Assembly:
    """Build two to five tiers in a square frame, in a frame with rounded upper corners, or between four posts."""
    is_tall, tier_count = attributes["shape"] == "tall", TIER_COUNTS[attributes["tiers"]]
    half_width = rng.uniform(12, 17) if is_tall else 25.0
    height = 50.0 if is_tall else rng.uniform(*{2: (23, 32), 3: (29, 36), 4: (35, 38)}[tier_count])
    half_depth, half_thickness = rng.uniform(5.5, 7.5), rng.uniform(1.0, 1.2)
    has_legs = (height - 7.4) / tier_count > 9 and rng.random() < 0.4
    bottom = 5.0 if has_legs else 0.0
    board_heights = np.linspace(bottom + half_thickness, height - half_thickness, tier_count + 1)
    x, z, top = half_width - half_thickness, (-half_depth, half_depth), board_heights[-1]
    style = rng.choice(("square", "rounded", "posts"), p=(0.4, 0.3, 0.3))

    parts = [make_rounded_box((-x, x), (y - half_thickness, y + half_thickness), z, 0.4) for y in board_heights[:-1]]
    radius = min(rng.uniform(4, 8), 0.55 * (board_heights[1] - board_heights[0])) if style == "rounded" else 0.3
    corner = make_arc(0, 90, 6) * radius + (x - radius, top - radius)
    outline = np.array([(x, bottom), *corner, *corner[::-1] * (-1, 1), (-x, bottom)])
    if style == "rounded":
        parts.append(sweep_section(outline, make_rounded_rectangle(half_thickness, half_depth + 0.2, 0.4, 2), Z))
    else:
        top_x, top_y = (-half_width - 0.4, half_width + 0.4), (height - 2 * half_thickness, height)
        parts.append(make_rounded_box(top_x, top_y, (z[0], z[1] + 0.5), 0.6, Y))
    if style == "square":
        parts += add_reflections([make_box((x - half_thickness, half_width), (bottom, top), (z[0], z[1] + 0.2))])
    if style == "posts":
        parts += repeat_at_corners(make_rod((x, 0, z[1] - 0.9), (x, top, z[1] - 0.9), 1.15, 1.15, 4))
    elif has_legs:
        parts += repeat_at_corners(make_rod((x - 1.5, 0, z[1] - 1.4), (x - 2.5, bottom + 0.5, z[1] - 1.8), 1.05, 1.6))
    if not is_tall and style != "posts":
        for center_x in np.linspace(-x, x, rng.integers(2, 5))[1:-1]:
            divider_x = (center_x - half_thickness, center_x + half_thickness)
            parts.append(make_box(divider_x, (board_heights[0], top), (z[0], z[1] - 0.2)))
    if attributes["back"] == "closed":
        parts.append(extrude_outline(outline, (-half_depth - 0.1, 1.9 - half_depth), Z))
    return parts, (rng.uniform(0.27, 0.32) * tier_count + 0.3) / height


SHELF = Category(
    name="shelf",
    nouns=("bookshelf", "bookcase", "shelf", "shelving unit"),
    attributes={
        "shape": {
            "tall": Terms(adjectives=("tall", "narrow", "tall narrow")),
            "wide": Terms(adjectives=("wide", "low wide")),
        },
        "tiers": {
            count: Terms(adjectives=(f"{count}-tier",), features=(f"{count} shelves", f"{count} levels"))
            for count in TIER_COUNTS
        },
        "back": {
            "open": Terms(adjectives=("backless", "open-backed"), features=("an open back", "no back panel")),
            "closed": Terms(adjectives=("closed-back",), features=("a back panel", "a solid back")),
        },
    },
    build_parts=build_shelf,
    held_out=(
        {"shape": "tall", "tiers": "three", "back": "open"},
        {"shape": "wide", "tiers": "four", "back": "closed"},
    ),
    excluded=({"shape": "wide", "tiers": "five"},),
)
