"""Mesh generators for sofas, benches, stools and ottomans."""

from itertools import pairwise

import numpy as np
from numpy.random import Generator

from shapewright.datasets.furniture.primitives import (
    Interval,
    Part,
    X,
    Y,
    Z,
    add_reflections,
    extrude_outline,
    make_arc,
    make_box,
    make_circle,
    make_pedestal,
    make_rod,
    make_rounded_box,
    make_rounded_rectangle,
    make_slab,
    reflect_randomly,
    repeat_at_corners,
    repeat_radially,
    sweep_section,
)
from shapewright.datasets.furniture.schema import Assembly, AttributeValues, Category, Terms


def _bend_part(part: Part, radius: float) -> Part:
    """Map the line z = 0 onto a circle centered at z = `radius`."""
    angle, distance = part[..., X] / radius, radius - part[..., Z]
    return np.stack([distance * np.sin(angle), part[..., Y], radius - distance * np.cos(angle)], axis=-1)


def _build_sofa_arms(outer_x: float, arm_width: float, y: Interval, depth: float, rng: Generator) -> list[Part]:
    inner_x = outer_x - arm_width
    if rng.random() < 0.6:
        return add_reflections([make_rounded_box((inner_x, outer_x), y, (0, depth), rng.uniform(0.9, 2.2), Z)])
    radius = arm_width / 2 + 0.5
    roll_center = np.array([outer_x - arm_width / 2 + 0.4, y[1] - radius, 0])
    roll = make_slab(make_circle(12) * radius, (0, depth), 0.6, Z) + roll_center
    return add_reflections([roll, make_box((inner_x, outer_x - 0.9), (y[0], y[1] - radius), (0.3, depth - 0.5))])


def build_sofa(attributes: AttributeValues, rng: Generator) -> Assembly:
    """Build cushions on a frame that is straight, has a chaise at one end, or is curved."""
    is_curved, has_legs = attributes["layout"] == "curved", attributes["base"] == "legs"
    half_width = 28.0 if is_curved else 25.0
    depth = rng.uniform(15.5, 17.5) if is_curved else rng.uniform(19, 23)
    bottom = rng.uniform(5.2, 6.2) if has_legs else 0.0
    frame_top = bottom + rng.uniform(2.3, 2.8) if has_legs else rng.uniform(6, 7.5)
    seat_top = frame_top + rng.uniform(2.8, 3.6)
    top, arm_width = seat_top + rng.uniform(8.5, 10.5 if is_curved else 12.5), rng.uniform(3.6, 5)
    inner_x = half_width - arm_width + 0.4 if attributes["arms"] == "yes" else half_width
    frame_x, seat_count = min(half_width, inner_x + 1), int(rng.integers(2, 4))
    frame_y, cushion_y = (bottom, frame_top + 0.3), (frame_top - 0.3, seat_top)
    frame_segments, cushion_segments = (6, 2) if is_curved else (1, 1)

    parts = [make_rounded_box((-frame_x, frame_x), frame_y, (0.2, depth - 0.3), 0.8, X, frame_segments)]
    is_camelback = rng.random() < 0.35
    if is_camelback:
        back = make_rounded_box((-frame_x, frame_x), (bottom, top), (0, 5.5), 2, X, 8)
        back[..., Y] -= rng.uniform(2, 3.5) * (back[..., X] / frame_x) ** 2 * (back[..., Y] > seat_top)
    else:
        back = make_rounded_box((-frame_x, frame_x), (bottom, top - rng.uniform(1, 2.5)), (0, 3), 2, X, frame_segments)
    parts.append(back)
    for cushion_x in pairwise(np.linspace(-inner_x, inner_x, seat_count + 1)):
        parts.append(make_rounded_box(cushion_x, cushion_y, (2, depth), 1.5, X, cushion_segments))
        if not is_camelback:
            pillow = make_rounded_box(cushion_x, (seat_top - 1, top), (1.5, 5.2), 1.7, X, cushion_segments)
            pillow[..., Z] += 0.18 * (top - pillow[..., Y])
            parts.append(pillow)
    if attributes["arms"] == "yes":
        parts += _build_sofa_arms(half_width, arm_width, (bottom, seat_top + rng.uniform(5, 6.5)), depth, rng)

    leg_positions = [(x, z) for x in (3 - half_width, half_width - 3) for z in (2.5, depth - 2.8)]
    if is_curved:
        leg_positions.append((0.0, 2.5))
    if attributes["layout"] == "chaise":
        chaise_x, chaise_depth = (inner_x - rng.uniform(15, 18), inner_x), depth + rng.uniform(12, 17)
        parts.append(make_rounded_box(chaise_x, frame_y, (depth - 2, chaise_depth - 0.3), 0.8))
        parts.append(make_rounded_box(chaise_x, cushion_y, (depth - 3, chaise_depth), 1.5))
        leg_positions += [(chaise_x[0] + 2.5, chaise_depth - 2.8), (chaise_x[1] - 2.5, chaise_depth - 2.8)]
    if has_legs:
        parts += [make_rod((x, 0, z), (x, bottom + 0.5, z), 1.15, 1.7, 6) for x, z in leg_positions]
    if is_curved:
        radius = rng.uniform(38, 46)
        parts = [_bend_part(part, radius) for part in parts]
    return reflect_randomly(parts, rng), rng.uniform(0.036, 0.043)


SOFA = Category(
    name="sofa",
    nouns=("sofa", "couch"),
    attributes={
        "arms": {
            "yes": Terms(features=("arms", "armrests", "an arm at each end")),
            "no": Terms(adjectives=("armless",), features=("no arms", "no armrests")),
        },
        "layout": {
            "straight": Terms(adjectives=("straight",), features=("a straight seat",)),
            "chaise": Terms(adjectives=("L-shaped",), nouns=("sectional sofa",), features=("a chaise at one end",)),
            "curved": Terms(adjectives=("curved", "crescent-shaped"), features=("a curved seat",)),
        },
        "base": {
            "legs": Terms(adjectives=("raised",), supports=("legs", "short legs")),
            "floor": Terms(adjectives=("legless",), features=("no legs",), supports=("a solid base",)),
        },
    },
    build_parts=build_sofa,
    held_out=({"arms": "no", "layout": "chaise", "base": "legs"}, {"arms": "yes", "layout": "curved", "base": "floor"}),
)


def _build_bench_back(style: str, post_x: float, seat_y: Interval, top: float, rng: Generator) -> list[Part]:
    """Build the back upright in the plane z = 0."""
    seat_bottom, seat_top = seat_y
    x, z = (-25, 25), (-1.1, 1.2)
    posts = add_reflections([make_box((post_x - 1.2, post_x + 1.2), (seat_bottom + 0.5, top - 1), (-1.1, 1.1))])
    if style == "solid":
        return [*posts, make_rounded_box(x, (seat_top + rng.choice((-1, 5)), top), z, 0.8)]
    if style == "planks":
        return posts + [make_rounded_box(x, (y - 3, y), z, 0.6) for y in (top, (top + seat_top) / 2)]
    slats = [
        make_rod((slat_x, seat_top - 1, 0), (slat_x, top - 1, 0), 1.15, 1.15, 6)
        for slat_x in np.linspace(-post_x, post_x, 7)[1:-1]
    ]
    return [*posts, make_rounded_box(x, (top - 3, top), z, 0.6), *slats]


def build_bench(attributes: AttributeValues, rng: Generator) -> Assembly:
    """Build a long seat on legs or side panels, with an optional back and arms."""
    seat_top, half_depth, x = rng.uniform(13.5, 16), rng.uniform(6.5, 8.5), rng.uniform(21, 23.3)
    seat_bottom, top, z = seat_top - rng.uniform(2.2, 3), seat_top + rng.uniform(14, 16.5), half_depth - 1.5
    parts = [make_slab(make_rounded_rectangle(25, half_depth, 1), (seat_bottom, seat_top), 0.5)]
    if attributes["base"] == "legs":
        parts += repeat_at_corners(make_rod((x, 0, z + 0.5), (x, seat_bottom + 0.5, z), 1.15, 1.35, 4))
    else:
        panel = make_rounded_box((x - 1.4, x + 1.4), (0, seat_bottom + 0.5), (-z - 1, z + 1), 0.6, Y)
        parts += add_reflections([panel])
    if attributes["back"] != "none":
        back = _build_bench_back(attributes["back"], x, (seat_bottom, seat_top), top, rng)
        back_slope = rng.uniform(0.08, 0.18)
        parts += [part - (z + back_slope * (part[..., Y, None] - seat_bottom)) * (0, 0, 1) for part in back]
    if attributes["arms"] == "yes":
        y = seat_top + rng.uniform(7, 8.2)
        armrest = make_rounded_box((x - 1.4, x + 1.6), (y - 1.1, y + 1.1), (-z - 1.8, half_depth), 0.7, Y)
        parts += add_reflections([armrest, make_rod((x, seat_top - 1, z), (x, y, z), 1.15, 1.15, 4)])
    return parts, 0.45 / seat_top


BENCH = Category(
    name="bench",
    nouns=("bench",),
    attributes={
        "back": {
            "none": Terms(adjectives=("backless",), features=("no back", "no backrest")),
            "solid": Terms(features=("a solid back", "a full backrest")),
            "planks": Terms(features=("horizontal back rails", "a plank back")),
            "slatted": Terms(features=("vertical back slats", "a slatted back", "a spindle back")),
        },
        "arms": {
            "yes": Terms(features=("arms", "armrests")),
            "no": Terms(adjectives=("armless",), features=("no arms",)),
        },
        "base": {
            "legs": Terms(adjectives=("four-legged",), supports=("four legs",)),
            "slabs": Terms(supports=("two side panels", "solid slab ends")),
        },
    },
    build_parts=build_bench,
    excluded=({"back": "none", "arms": "yes"},),
)


def _build_footrest(radius: float, height: float, rail_count: int) -> list[Part]:
    """Build a regular polygon of straight rails."""
    angles = np.array([-1, 1]) * np.pi / rail_count
    path = radius * np.stack([np.sin(angles), np.cos(angles)], axis=1)
    return repeat_radially(sweep_section(path, make_circle(8) * 1.2, Y, height), rail_count)


def build_stool(attributes: AttributeValues, rng: Generator) -> Assembly:
    """Build a small seat on a pedestal or on three or four legs, with an optional low back."""
    is_bar_height, has_back = attributes["height"] == "bar", attributes["back"] == "yes"
    seat_top = 50 - has_back * rng.uniform(11, 13) * (1 if is_bar_height else 1.4)
    radius = seat_top * (rng.uniform(0.23, 0.27) if is_bar_height else rng.uniform(0.38, 0.44))
    seat_bottom = seat_top - rng.uniform(3, 5)
    if attributes["seat"] == "round":
        outline = make_circle(28) * radius
    else:
        outline = make_rounded_rectangle(0.93 * radius, 0.93 * radius, 2.5, 4)
    parts, base_top = [make_slab(outline, (seat_bottom, seat_top), 1.0)], seat_bottom + 0.5
    if attributes["base"] == "pedestal":
        parts.append(make_pedestal(0.95 * radius, rng.uniform(1.6, 2.3), 0.4 * radius, base_top))
    else:
        leg_count = 3 if attributes["base"] == "three" else 4
        leg_radius = rng.uniform(1.4, 1.8) * (1 if is_bar_height else 1.3)
        top_offset = radius * (0.75 if leg_count == 4 else 0.62)
        bottom_offset = top_offset + rng.uniform(0.09, 0.15) * seat_top
        direction = np.array([np.sin(np.pi / leg_count), 0, np.cos(np.pi / leg_count)])
        leg_bottom, leg_top = bottom_offset * direction, top_offset * direction + (0, base_top, 0)
        parts += repeat_radially(make_rod(leg_bottom, leg_top, 0.85 * leg_radius, leg_radius), leg_count)
        if is_bar_height or rng.random() < 0.4:
            fraction = rng.uniform(0.3, 0.4)
            footrest_radius = bottom_offset + fraction * (top_offset - bottom_offset)
            parts += _build_footrest(footrest_radius, fraction * base_top, leg_count)
    if has_back:
        x, z = 0.55 * radius, -0.68 * radius
        backrest = make_rounded_box((-0.9 * radius, 0.9 * radius), (44, 50), (-1.3, 1.3), 1.1, segment_count=6)
        backrest[..., Z] += z - 1.5 + 0.4 * (backrest[..., X] ** 2 - x**2) / radius
        parts += [backrest, *add_reflections([make_rod((x, seat_bottom + 1, z), (x, 47, z - 1.5), 1.25, 1.25)])]
    return parts, (0.75 if is_bar_height else 0.45) / seat_top


STOOL = Category(
    name="stool",
    nouns=("stool",),
    attributes={
        "height": {
            "bar": Terms(adjectives=("tall", "high"), nouns=("bar stool", "counter stool")),
            "low": Terms(adjectives=("low", "short")),
        },
        "seat": {
            "round": Terms(adjectives=("round",), features=("a round seat",)),
            "square": Terms(adjectives=("square",), features=("a square seat",)),
        },
        "base": {
            "three": Terms(adjectives=("three-legged",), supports=("three legs",)),
            "four": Terms(adjectives=("four-legged",), supports=("four legs",)),
            "pedestal": Terms(supports=("a pedestal base", "a central column")),
        },
        "back": {
            "yes": Terms(features=("a low back", "a backrest")),
            "no": Terms(adjectives=("backless",), features=("no back",)),
        },
    },
    build_parts=build_stool,
    excluded=(
        {"seat": "square", "base": "three"},
        {"height": "low", "back": "yes"},
        {"base": "three", "back": "yes"},
    ),
)


def build_ottoman(attributes: AttributeValues, rng: Generator) -> Assembly:
    """Build a round, square or long upholstered block, with optional legs."""
    shape, has_legs = attributes["shape"], attributes["base"] == "legs"
    half_depth, height = (rng.uniform(11, 14), rng.uniform(17, 21)) if shape == "long" else (25, rng.uniform(26, 36))
    bottom, edge_radius = has_legs * height * rng.uniform(0.25, 0.38), rng.uniform(2, 3.5)
    outline = make_circle(32) * 25 if shape == "round" else make_rounded_rectangle(25, half_depth, rng.uniform(3, 6), 5)
    edge = make_arc(0, 90, 4) * edge_radius
    insets = np.concatenate([[edge_radius / 2, 0], edge_radius - edge[:, 0]])
    ring_heights = [bottom, bottom + edge_radius / 2, *(height - edge_radius + edge[:, 1])]
    parts = [extrude_outline(outline * (1 - insets[:, None, None] / outline.max(axis=0)), ring_heights)]
    if has_legs:
        x, z = (14.0, 14.0) if shape == "round" else (19.5, half_depth - 5)
        parts += repeat_at_corners(make_rod((x + 1.5, 0, z + 1.5), (x, bottom + 0.5, z), 1.4, rng.uniform(2, 2.6)))
    return parts, 0.42 / height


OTTOMAN = Category(
    name="ottoman",
    nouns=("ottoman", "footstool", "pouf"),
    attributes={
        "shape": {
            "round": Terms(adjectives=("round", "circular")),
            "square": Terms(adjectives=("square",)),
            "long": Terms(adjectives=("long", "rectangular")),
        },
        "base": {
            "legs": Terms(supports=("legs", "four short legs")),
            "floor": Terms(adjectives=("legless",), features=("no legs",)),
        },
    },
    build_parts=build_ottoman,
)
