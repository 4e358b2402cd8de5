"""Mesh generators for beds, whose head points to -Z, and bunk beds, whose long side faces +Z."""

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
    reflect_randomly,
    repeat_at_corners,
)
from shapewright.datasets.furniture.schema import Assembly, AttributeValues, Category, Terms

END_Z = 23.8  # the center of the footboard; the headboard is at -END_Z


def _build_end_board(style: str, half_width: float, y: Interval, center_z: float, arch_height: float) -> list[Part]:
    """Build a headboard or footboard. An arched one is `arch_height` lower at its sides than at its center."""
    x, z = (-half_width, half_width), (center_z - 1.3, center_z + 1.3)
    if style == "flat":
        return [make_rounded_box(x, y, z, 1.0, Z)]
    if style == "arched":
        arc = make_arc(25, 155, 13)
        scale = (half_width / arc[0, 0], arch_height / (1 - arc[0, 1]))
        arch = (arc - (0, arc[0, 1])) * scale + (0, y[1] - arch_height)
        return [extrude_outline(np.array([*arch, (-half_width, y[0]), (half_width, y[0])]), z, Z)]
    slat_count = int((2 * half_width - 2.4) / 7.8) + 1
    slats = [
        make_rod((slat_x, y[0], center_z), (slat_x, y[1] - 1, center_z), 1.15, 1.15, 6)
        for slat_x in np.linspace(1.2 - half_width, half_width - 1.2, slat_count)
    ]
    return [make_rounded_box(x, (y[1] - 2.4, y[1]), z, 0.9), *slats]


def _build_canopy(half_width: float, height: float, rng: Generator) -> list[Part]:
    x, rail_y = half_width - 1.2, (height - 2.2, height)
    post = make_rod((x, 0, END_Z), (x, height - 0.2, END_Z), 1.3, 1.2, int(rng.choice((4, 8))))
    side_rail = make_box((x - 1.1, x + 1.1), rail_y, (-END_Z, END_Z))
    end_rail = make_box((-half_width, half_width), rail_y, (END_Z - 1.2, END_Z + 1.2))
    return [*repeat_at_corners(post), *add_reflections([side_rail]), *add_reflections([end_rail], Z)]


def build_bed(attributes: AttributeValues, rng: Generator) -> Assembly:
    """Build a frame, a mattress, a blanket and pillows, with an optional headboard, footboard and canopy."""
    is_single = attributes["width"] == "single"
    half_width = rng.uniform(13, 14.5) if is_single else rng.uniform(19, 22.5)
    has_legs = rng.random() < 0.7
    bottom = rng.uniform(5, 5.6) if has_legs else 0.0
    frame_top = bottom + rng.uniform(2.4, 3) if has_legs else rng.uniform(5, 7)
    top = frame_top + rng.uniform(3.5, 4.8)
    frame = make_rounded_box((-half_width, half_width), (bottom, frame_top), (-END_Z - 1.1, END_Z + 1.1), 0.9, Y)
    mattress = make_rounded_box((0.9 - half_width, half_width - 0.9), (frame_top - 1, top - 0.7), (-END_Z, END_Z), 1.6)
    blanket_z = (rng.uniform(-11, -7), END_Z + 0.3)
    blanket = make_rounded_box((0.3 - half_width, half_width - 0.3), (frame_top - 0.2, top), blanket_z, 1.8, Z)
    pillow_x = (4 - half_width, half_width - 4) if is_single else (1.5, half_width - 3)
    pillow = make_rounded_box(pillow_x, (top - 1.5, top + 2), (1.5 - END_Z, rng.uniform(9, 10.5) - END_Z), 1.7)
    parts = [frame, mattress, blanket, *([pillow] if is_single else add_reflections([pillow]))]
    if has_legs:
        x, z = half_width - 1.6, END_Z - 0.4
        parts += repeat_at_corners(make_rod((x, 0, z), (x, bottom + 0.5, z), 1.1, 1.45, 4))

    headboard_style = attributes["headboard"]
    if headboard_style != "none":
        board_top = top + (rng.uniform(14.5, 17.5) if headboard_style == "arched" else rng.uniform(11.5, 15.5))
        parts += _build_end_board(headboard_style, half_width, (bottom + 0.3, board_top), -END_Z, rng.uniform(7.5, 9.5))
    if attributes["footboard"] == "yes":
        footboard_style = "arched" if headboard_style == "arched" else "flat"
        board_top = top + rng.uniform(5.5, 7.5)
        parts += _build_end_board(footboard_style, half_width, (bottom + 0.3, board_top), END_Z, rng.uniform(2, 3))
    if attributes["canopy"] == "yes":
        parts += _build_canopy(half_width, rng.uniform(43, 49), rng)
    return parts, rng.uniform(0.04, 0.043)


BED = Category(
    name="bed",
    nouns=("bed",),
    attributes={
        "width": {
            "single": Terms(adjectives=("single", "narrow", "twin")),
            "double": Terms(adjectives=("double", "wide", "queen-size")),
        },
        "headboard": {
            "none": Terms(features=("no headboard",)),
            "flat": Terms(features=("a rectangular headboard", "a flat panel headboard")),
            "arched": Terms(features=("an arched headboard", "a rounded headboard")),
            "slatted": Terms(features=("a slatted headboard", "a spindle headboard")),
        },
        "footboard": {
            "yes": Terms(features=("a footboard", "a raised footboard")),
            "no": Terms(features=("no footboard",)),
        },
        "canopy": {
            "yes": Terms(nouns=("four-poster bed", "canopy bed"), features=("a canopy frame", "four tall posts")),
            "no": Terms(features=("no canopy",)),
        },
    },
    build_parts=build_bed,
    held_out=(
        {"headboard": "slatted", "canopy": "yes"},
        {"width": "single", "headboard": "arched", "footboard": "yes"},
    ),
    excluded=({"headboard": "none", "footboard": "yes"},),
)


def build_bunk_bed(attributes: AttributeValues, rng: Generator) -> Assembly:
    """Build an upper bunk with guard rails, an optional lower bunk and an optional ladder."""
    has_ladder = attributes["ladder"] == "yes"
    x, z, upper_y = 23.8, rng.uniform(10.5, 12.5), rng.uniform(29, 32)
    top = upper_y + 12.5
    parts = repeat_at_corners(make_rod((x, 0, z), (x, top + 1, z), 1.25, 1.25, 4))
    for bunk_y in (upper_y, 5.0) if attributes["below"] == "bed" else (upper_y,):
        parts += [
            make_box((-x, x), (bunk_y, bunk_y + 2.4), (-z - 1, z + 1)),
            make_rounded_box((1 - x, x - 1), (bunk_y + 1, bunk_y + 5), (0.5 - z, z - 0.5), 1.4),
            make_rounded_box((2 - x, 10 - x), (bunk_y + 3, bunk_y + 7), (4 - z, z - 4), 1.6, Z),
            *add_reflections([make_box((x - 1.1, x + 1.1), (bunk_y + 10.3, bunk_y + 12.5), (-z, z))]),
        ]
    for end_x, rail_z in ((x, -z), (12.5, z)):
        parts.append(make_box((-x, end_x), (top - 2.2, top), (rail_z - 1.1, rail_z + 1.1)))
    parts.append(make_rod((12, 0 if has_ladder else upper_y, z + 0.3), (12, top, z + 0.3), 1.15, 1.15, 4))
    if has_ladder:
        parts += [make_box((12, x), (y, y + 2.2), (z - 0.8, z + 1.4)) for y in np.linspace(5, upper_y, 4)[:-1]]
    return reflect_randomly(parts, rng), 0.041


BUNK_BED = Category(
    name="bunk bed",
    nouns=("bunk bed",),
    attributes={
        "below": {
            "bed": Terms(adjectives=("two-level",), features=("two mattresses",)),
            "nothing": Terms(nouns=("loft bed", "high sleeper bed"), features=("no lower bunk",)),
        },
        "ladder": {"yes": Terms(features=("a ladder", "steps at one end")), "no": Terms(features=("no ladder",))},
    },
    build_parts=build_bunk_bed,
    excluded=({"below": "nothing", "ladder": "no"},),
)
