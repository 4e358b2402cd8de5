"""The mesh generator for tables."""

import numpy as np
from numpy.random import Generator

from shapewright.datasets.furniture.primitives import (
    Part,
    Y,
    add_reflections,
    make_box,
    make_circle,
    make_pedestal,
    make_rod,
    make_rounded_box,
    make_rounded_rectangle,
    make_slab,
    repeat_at_corners,
    revolve_profile,
)
from shapewright.datasets.furniture.schema import Assembly, AttributeValues, Category, Terms

HALF_WIDTH = 25.0


def _build_legs(x: float, z: float, top: float, has_shelf: bool, rng: Generator) -> list[Part]:
    if rng.random() < 0.5:
        radius = rng.uniform(1.3, 2.0)
        leg = make_rod((x - 1, 0, z - 1), (x - 1, top, z - 1), radius * rng.uniform(0.8, 1), radius, 4)
        apron = [make_box((0.5 - x, x - 0.5), (top - 3, top), (0.5 - z, z - 0.5))] if top > 25 else []
        return repeat_at_corners(leg) + apron
    splay = 0.0 if has_shelf else top * rng.uniform(0.06, 0.13)
    leg_bottom, leg_top = (x - 1 + splay / 2, 0, z - 1 + splay / 2), (x - 1 - splay / 2, top, z - 1 - splay / 2)
    return repeat_at_corners(make_rod(leg_bottom, leg_top, 1.15, rng.uniform(1.7, 2.3)))


def _build_crossed_legs(x: float, z: float, top: float, rng: Generator) -> list[Part]:
    radius = rng.uniform(1.2, 1.6)
    z_scale = np.hypot(top, 2 * z) / top  # the horizontal section of a tilted bar is wider than its thickness
    end_z = z + 0.5 - radius * z_scale
    bar = make_rod((0, 0, -end_z / z_scale), (0, top, end_z / z_scale), radius, radius, 4) * (1, 1, z_scale)
    return repeat_at_corners(bar + np.array([x - radius, 0, 0]))


def _build_pedestal(half_depth: float, top: float, rng: Generator) -> Part:
    foot_radius, stem_radius = min(half_depth * 0.85, rng.uniform(12, 16)), rng.uniform(2.3, 3.8)
    if rng.random() < 0.6:
        part = make_pedestal(foot_radius, stem_radius, rng.uniform(6, 9), top)
    else:
        foot_profile = [(foot_radius, 0), (foot_radius, 1.8), (foot_radius - 1, 2.5)]
        part = revolve_profile([*foot_profile, (stem_radius, 2.6), (stem_radius, top - 2), (stem_radius + 3, top)])
    return part * ((HALF_WIDTH / half_depth) ** 0.4, 1, 1)


def build_table(attributes: AttributeValues, rng: Generator) -> Assembly:
    """Build one of four tops on one of four bases, with an optional lower shelf."""
    is_elongated = attributes["top"] in ("rectangular", "oval")
    is_low, has_shelf = attributes["height"] == "low", attributes["shelf"] == "yes"
    half_depth = rng.uniform(13, 16.5) if is_elongated else HALF_WIDTH
    height = rng.uniform(17.5, 21.5) if is_low else rng.uniform(30, 36) if is_elongated else rng.uniform(34, 48)
    underside = height - rng.uniform(2.1, 3.3)
    if attributes["top"] in ("round", "oval"):
        outline = make_circle(36) * (HALF_WIDTH, half_depth)
        base_scale = rng.uniform(0.62, 0.66)
        x, z = base_scale * HALF_WIDTH, base_scale * half_depth
    else:
        outline = make_rounded_rectangle(HALF_WIDTH, half_depth, rng.uniform(0.5, 3), 4)
        x, z = HALF_WIDTH - rng.uniform(2, 5), half_depth - rng.uniform(1.5, 3)
    parts, base_top = [make_slab(outline, (underside, height), 0.6)], underside + 0.5
    if attributes["base"] == "legs":
        parts += _build_legs(x, z, base_top, has_shelf, rng)
    elif attributes["base"] == "pedestal":
        parts.append(_build_pedestal(half_depth, base_top, rng))
    elif attributes["base"] == "panels":
        parts += add_reflections([make_rounded_box((x - rng.uniform(2.2, 3.4), x), (0, base_top), (-z, z), 0.8, Y)])
    else:
        parts += _build_crossed_legs(x, z, base_top, rng)
    if has_shelf:
        shelf_y = rng.uniform(5, 6) if is_low else rng.uniform(6, 11)
        parts.append(make_rounded_box((0.6 - x, x - 0.6), (shelf_y, shelf_y + 2.1), (0.3 - z, z - 0.3), 0.8, Y))
    return parts, (rng.uniform(0.38, 0.46) if is_low else rng.uniform(0.72, 0.8)) / height


TABLE = Category(
    name="table",
    nouns=("table",),
    attributes={
        "height": {
            "low": Terms(adjectives=("low",), nouns=("coffee table",)),
            "tall": Terms(adjectives=("tall", "high")),
        },
        "top": {
            "rectangular": Terms(adjectives=("rectangular",), features=("a rectangular top",)),
            "square": Terms(adjectives=("square",), features=("a square top",)),
            "round": Terms(adjectives=("round", "circular"), features=("a round top",)),
            "oval": Terms(adjectives=("oval",), features=("an oval top",)),
        },
        "base": {
            "legs": Terms(adjectives=("four-legged",), supports=("four legs", "four straight legs")),
            "pedestal": Terms(nouns=("pedestal table",), supports=("a pedestal base", "a central column")),
            "panels": Terms(supports=("two side panels", "solid slab ends")),
            "crossed": Terms(adjectives=("cross-legged",), supports=("crossed legs", "X-shaped legs")),
        },
        "shelf": {
            "yes": Terms(adjectives=("two-tier",), features=("a lower shelf", "a shelf underneath")),
            "no": Terms(features=("no shelf", "no lower shelf")),
        },
    },
    build_parts=build_table,
    held_out=(
        {"top": "oval", "base": "crossed"},
        {"height": "low", "top": "square", "base": "pedestal"},
        {"height": "tall", "top": "round", "shelf": "yes"},
    ),
    excluded=({"base": "pedestal", "shelf": "yes"}, {"base": "crossed", "shelf": "yes"}),
)
