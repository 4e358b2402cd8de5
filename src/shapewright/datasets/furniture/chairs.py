"""Mesh generators for chairs and upholstered lounge chairs."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from shapewright.datasets.furniture.primitives import (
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
    repeat_at_corners,
    repeat_radially,
    revolve_profile,
    sweep_section,
)
from shapewright.datasets.furniture.schema import Assembly, AttributeValues, Category, Terms

CHAIR_HEIGHT = 50.0


@dataclass(frozen=True)
class ChairDimensions:
    """The dimensions that the parts of one chair share."""

    seat_bottom: float
    seat_top: float
    post_x: float  # of the back posts, arms and legs
    front_z: float  # of the front legs; the back posts are at -front_z
    bow_depth: float  # how far the center of the back lies behind its posts
    back_slope: float  # backward offset per unit of height above the seat
    arch_height: float  # how far the center of the back rises above its posts

    def deform_back(self, flat_part: Part) -> Part:
        """Bow, arch and tilt a part of the back that was built upright in the plane z = 0."""
        center_weight = 1 - (flat_part[..., X] / self.post_x) ** 2
        height_above_seat = np.maximum(flat_part[..., Y] - self.seat_top, 0)
        part = flat_part.copy()
        part[..., Y] -= self.arch_height * (1 - center_weight) * height_above_seat / (CHAIR_HEIGHT - self.seat_top)
        part[..., Z] -= self.front_z + self.bow_depth * center_weight + self.back_slope * height_above_seat
        return part


def _build_chair_back(style: str, chair: ChairDimensions, rng: Generator) -> list[Part]:
    post_x, seat_top = chair.post_x, chair.seat_top
    if style == "solid":
        half_thickness = rng.uniform(1.3, 2.1)
        x, y, z = (-post_x - 1.4, post_x + 1.4), (chair.seat_bottom, CHAIR_HEIGHT), (-half_thickness, half_thickness)
        return [make_rounded_box(x, y, z, half_thickness, segment_count=8)]

    def make_rail(top: float, height: float) -> Part:
        section = make_rounded_rectangle(height / 2, 1.15, 0.7, 2) + np.array([top - height / 2, 0])
        return extrude_outline(section, np.linspace(-post_x - 1.2, post_x + 1.2, 9), X)

    def make_post(x: float, radius: float) -> Part:
        profile = [(radius, chair.seat_bottom + 0.5), (radius, seat_top), (radius, CHAIR_HEIGHT - 1)]
        return revolve_profile(profile, 8) + np.array([x, 0, 0])

    posts = add_reflections([make_post(post_x, 1.35)])
    if style == "slatted":
        slats = add_reflections([make_post(post_x / 3, rng.uniform(1.1, 1.25))])
        return [*posts, *slats, make_rail(CHAIR_HEIGHT, rng.uniform(3, 6))]
    rail_count = int(rng.integers(2, 4))
    spacing = (CHAIR_HEIGHT - seat_top) / rail_count
    rail_height = spacing - rng.uniform(5.9, 6.3) if rail_count == 3 else rng.uniform(3.5, 5.2)
    return [*posts, *(make_rail(CHAIR_HEIGHT - index * spacing, rail_height) for index in range(rail_count))]


def _build_chair_arms(chair: ChairDimensions, rng: Generator) -> list[Part]:
    arm_height = rng.uniform(9.5, 12)
    x, top, bottom = chair.post_x + 0.4, chair.seat_top + arm_height, chair.seat_bottom + 0.5
    front_z, rear_z = chair.front_z, -chair.front_z - chair.back_slope * arm_height
    if rng.random() < 0.5:
        radius = rng.uniform(3, 6)
        corner = make_arc(0, 90, 5) * radius + (top - radius, front_z - radius)
        path = [(top, rear_z), *corner, (bottom, front_z)]
        return add_reflections([sweep_section(path, make_circle(8) * (1.25, 1.5), X, x)])
    armrest = make_rounded_box((x - 1.5, x + 2.1), (top - 1.1, top + 1.1), (rear_z - 0.5, front_z + 2.5), 1.0, Y)
    return add_reflections([armrest, make_rod((x - 0.4, bottom, front_z), (x, top, front_z), 1.3, 1.2)])


def _build_chair_base(style: str, chair: ChairDimensions, rng: Generator) -> list[Part]:
    top, x, z = chair.seat_bottom + 0.5, chair.post_x - 0.4, chair.front_z - 0.4
    if style == "legs":
        if rng.random() < 0.4:
            leg = make_rod((x, 0, z + rng.uniform(0, 1.5)), (x, top, z), 1.1, rng.uniform(1.2, 1.5), 4)
        else:
            splay = rng.uniform(1.5, 4.5)
            leg = make_rod((x + splay - 2, 0, z + splay), (x - 1.5, top, z - 1), 1.1, rng.uniform(1.5, 1.9))
        return repeat_at_corners(leg)
    if style == "pedestal":
        return [make_pedestal(rng.uniform(10.5, 13), rng.uniform(1.7, 2.5), rng.uniform(5, 8), top)]
    if style == "swivel":
        radius, hub_y = rng.uniform(14.5, 16.5), rng.uniform(5, 7)
        spoke_path = [(hub_y, 0), (hub_y - 0.8, radius / 2), (3.6, radius + 0.8)]
        spoke = sweep_section(spoke_path, make_rounded_rectangle(1.1, 1.2, 0.5, 2), X)
        caster = revolve_profile([(0.9, 0), (1.7, 1), (1.7, 2.2), (0.9, 3.6)], 6) + np.array([0, 0, radius])
        column = revolve_profile([(2.3, hub_y - 1.5), (2.3, 12), (1.6, 12.5), (1.6, top - 2.5), (4.5, top)], 10)
        return [column, *repeat_radially(spoke, 5), *repeat_radially(caster, 5)]
    curvature = rng.uniform(0.009, 0.013)
    runner_z = np.linspace(-z - rng.uniform(9, 12), z + rng.uniform(5, 7), 9)
    runner_path = np.stack([1.2 + curvature * runner_z**2, runner_z], axis=1)
    runner = sweep_section(runner_path, make_rounded_rectangle(1.2, 1.3, 0.5, 2), X, x + 0.5)
    leg = make_rod((x + 0.5, 1.2 + curvature * z**2, z), (x - 0.5, top, z - 1), 1.2, 1.5)
    return [*add_reflections([runner]), *repeat_at_corners(leg)]


def build_chair(attributes: AttributeValues, rng: Generator) -> Assembly:
    """Build a seat, a bowed and tilted back, optional arms and one of four bases."""
    seat_top = rng.uniform(22, 24.5)
    seat_bottom = seat_top - rng.uniform(2.6, 4.6)
    if rng.random() < (0.5 if attributes["base"] in ("pedestal", "swivel") else 0.2):
        radius = rng.uniform(15.3, 16.5)
        outline = make_circle(24) * (radius + 0.4, radius - 0.8)
        post_x, front_z, bow_depth = 0.78 * radius, 0.5 * radius, 0.35 * radius
    else:
        post_x, front_z, bow_depth = rng.uniform(12, 14.5), rng.uniform(9.5, 11.5), rng.uniform(0.5, 2)
        outline = make_rounded_rectangle(post_x + 1.7, front_z + 2.8, rng.uniform(2, 4.5), 4)
    arch_height = rng.uniform(2.5, 5) if rng.random() < 0.5 and attributes["back"] != "ladder" else rng.uniform(0, 1)
    chair = ChairDimensions(seat_bottom, seat_top, post_x, front_z, bow_depth, rng.uniform(0.06, 0.22), arch_height)
    parts = [
        make_slab(outline, (seat_bottom, seat_top), 0.8),
        *(chair.deform_back(part) for part in _build_chair_back(attributes["back"], chair, rng)),
        *(_build_chair_arms(chair, rng) if attributes["arms"] == "yes" else []),
        *_build_chair_base(attributes["base"], chair, rng),
    ]
    return parts, rng.uniform(0.017, 0.0195)


CHAIR = Category(
    name="chair",
    nouns=("chair",),
    attributes={
        "arms": {
            "yes": Terms(nouns=("armchair",), features=("arms", "armrests", "two armrests")),
            "no": Terms(adjectives=("armless",), features=("no arms", "no armrests")),
        },
        "back": {
            "solid": Terms(adjectives=("solid-backed",), features=("a solid back", "a full backrest")),
            "slatted": Terms(adjectives=("spindle-back",), features=("vertical back slats", "a spindle back")),
            "ladder": Terms(adjectives=("ladder-back",), features=("a ladder back", "horizontal back rails")),
        },
        "base": {
            "legs": Terms(adjectives=("four-legged",), nouns=("dining chair",), supports=("four legs",)),
            "swivel": Terms(nouns=("office chair", "swivel chair"), supports=("a swivel base", "wheels")),
            "pedestal": Terms(nouns=("pedestal chair",), supports=("a pedestal base", "a round pedestal")),
            "rocker": Terms(nouns=("rocking chair",), supports=("rockers", "curved runners")),
        },
    },
    build_parts=build_chair,
    held_out=(
        {"back": "ladder", "base": "swivel"},
        {"arms": "yes", "back": "slatted", "base": "pedestal"},
        {"arms": "no", "back": "solid", "base": "rocker"},
    ),
)


def _build_tub_body(half_width: float, bottom: float, seat_top: float, top: float, rng: Generator) -> list[Part]:
    """Build a seat enclosed on three sides by a wall that slopes down toward the front."""
    half_thickness = rng.uniform(2.8, 3.6)
    radius = half_width - half_thickness
    path = [(radius, 0.8 * half_width), (radius, 0.4 * half_width), *make_arc(0, -180, 13) * radius]
    path += [(-radius, 0.4 * half_width), (-radius, 0.8 * half_width)]
    section = make_rounded_rectangle(half_thickness, (top - bottom) / 2, half_thickness, 4)
    wall = sweep_section(path, section, Y, (top + bottom) / 2)
    wall[..., Y] -= (wall[..., Y] > seat_top) * rng.uniform(3, 5) * (wall[..., Z] / half_width + 1)
    seat_outline = make_rounded_rectangle(radius, 0.88 * half_width, 0.6 * half_width, 6)
    return [wall, make_slab(seat_outline, (bottom + 0.3, seat_top), 2)]


def _build_square_body(
    half_width: float, bottom: float, seat_top: float, top: float, has_wings: bool, rng: Generator
) -> list[Part]:
    arm_width, front_z = half_width * rng.uniform(0.28, 0.36), 0.92 * half_width
    back_slope = rng.uniform(0.06, 0.15)
    inner_x, arm_top = half_width - arm_width, seat_top + half_width * rng.uniform(0.38, 0.48)
    back = [make_rounded_box((-inner_x - 2, inner_x + 2), (bottom, top), (-front_z, 0.36 * half_width - front_z), 3, Z)]
    if has_wings:
        outline = np.array(
            [(arm_top - 2, 1), (arm_top - 2, 9), (top - 9, 13), (top - 3, 11), (top - 1, 6), (top - 1, 1)]
        )
        back += add_reflections([extrude_outline(outline - (0, front_z), (inner_x, inner_x + 3.4), X)])
    parts = [part - back_slope * (part[..., Y, None] - seat_top) * (0, 0, 1) for part in back]
    parts += [
        make_rounded_box((-inner_x - 1, inner_x + 1), (bottom, seat_top - 4), (1 - front_z, front_z - 1), 1),
        make_rounded_box((-inner_x, inner_x), (seat_top - 5.5, seat_top), (3 - front_z, front_z + 1), 2.5),
    ]
    if has_wings or rng.random() < 0.5:
        radius = arm_width / 2 + 0.7
        roll_center = np.array([half_width - arm_width / 2, arm_top - radius, 0])
        arm = [
            make_slab(make_circle(14) * radius, (1 - front_z, front_z), 1, Z) + roll_center,
            make_box((inner_x, half_width - 1.2), (bottom, arm_top - radius), (1 - front_z, front_z - 1)),
        ]
    else:
        arm = [make_rounded_box((inner_x, half_width), (bottom, arm_top), (1 - front_z, front_z), 2.5, Z)]
    return parts + add_reflections(arm)


def build_lounge_chair(attributes: AttributeValues, rng: Generator) -> Assembly:
    """Build a square club chair, a wing chair or a round tub chair."""
    style, has_legs = attributes["style"], attributes["base"] == "legs"
    half_width = rng.uniform(18, 20) if style == "wing" else 25.0
    top = 50.0 if style == "wing" else rng.uniform(42, 48)
    bottom, seat_top = has_legs * rng.uniform(8, 11), rng.uniform(20, 22) + 2 * (style != "wing")
    if style == "tub":
        parts = _build_tub_body(half_width, bottom, seat_top, top, rng)
    else:
        parts = _build_square_body(half_width, bottom, seat_top, top, style == "wing", rng)
    if has_legs:
        offset = half_width * (0.58 if style == "tub" else 0.72)
        leg = make_rod((offset + 1.5, 0, offset + 1.5), (offset, bottom + 1, offset), 1.3, rng.uniform(1.9, 2.4))
        parts += repeat_at_corners(leg)
    return parts, 0.44 / seat_top


LOUNGE_CHAIR = Category(
    name="lounge chair",
    nouns=("lounge chair", "upholstered armchair", "easy chair", "padded armchair"),
    attributes={
        "style": {
            "club": Terms(adjectives=("boxy",), nouns=("club chair",), features=("thick arms",)),
            "wing": Terms(
                nouns=("wingback chair", "wing chair", "wingback armchair"), features=("a high winged back",)
            ),
            "tub": Terms(nouns=("tub chair", "barrel chair"), features=("a rounded back",)),
        },
        "base": {
            "legs": Terms(supports=("legs", "short legs", "tapered legs")),
            "floor": Terms(adjectives=("legless",), features=("no legs",), supports=("a solid base",)),
        },
    },
    build_parts=build_lounge_chair,
    excluded=({"style": "wing", "base": "floor"},),
)
