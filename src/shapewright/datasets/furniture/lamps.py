"""The mesh generator for lamps."""

import numpy as np
from numpy.random import Generator

from shapewright.datasets.furniture.primitives import (
    Part,
    Z,
    make_arc,
    make_circle,
    make_rod,
    reflect_randomly,
    repeat_radially,
    revolve_profile,
    sweep_section,
)
from shapewright.datasets.furniture.schema import Assembly, AttributeValues, Category, Terms

LAMP_HEIGHT = 50.0


def _build_shade(style: str, radius: float, rng: Generator) -> tuple[Part, float]:
    """Return a shade whose top is at y = 0, and its height."""
    if style == "globe":
        profile = make_arc(-80, 80, 11) * (0.92 * radius)
    elif style == "dome":
        profile = make_arc(0, 80, 7) * (1.08 * radius, radius * rng.uniform(0.9, 1.05))
    elif style == "cone":
        profile = np.array([(1.05, 0), (rng.uniform(0.28, 0.42), rng.uniform(1.15, 1.35))]) * radius
    else:
        profile = np.array([(0.95, 0), (0.95, rng.uniform(1.0, 1.3))]) * radius
    return revolve_profile(profile - (0, profile[-1, 1]), 24), float(np.ptp(profile[:, 1]))


def _build_foot(radius: float, stem_radius: float, rng: Generator) -> Part:
    return revolve_profile(
        [(radius, 0), (radius, 1.6), (radius - 1.2, 2.4), (2 * stem_radius, rng.uniform(2.5, 4)), (stem_radius, 5.5)]
    )


def _build_vase(top: float, rng: Generator) -> Part:
    max_radius, widest_fraction = rng.uniform(7.5, 10), rng.uniform(0.3, 0.5)
    fractions = np.linspace(0, 1, 10)
    weights = np.cos(np.pi / 2 * (fractions - widest_fraction) / (1 - widest_fraction)) ** 2
    radii = np.maximum(2 + (max_radius - 2) * weights, np.where(fractions < widest_fraction, 4.5, 0))
    return revolve_profile([*zip(radii, fractions * (top - 2), strict=True), (1.6, top + 1)], 16)


def build_lamp(attributes: AttributeValues, rng: Generator) -> Assembly:
    """Build a shade on a stem, a vase, a tripod or an arched arm."""
    is_floor_lamp, base = attributes["height"] == "floor", attributes["base"]
    shade_radius = rng.uniform(8.3, 9.8) if is_floor_lamp else rng.uniform(13.8, 14.8 if base == "arc" else 16)
    stem_radius = rng.uniform(1.1, 1.3) if is_floor_lamp else rng.uniform(1.4, 1.9)
    foot_radius = rng.uniform(6, 7.5) if is_floor_lamp else rng.uniform(8.5, 11)
    shade, shade_height = _build_shade(attributes["shade"], shade_radius, rng)
    shade_bottom, shade_position = LAMP_HEIGHT - shade_height, (0.0, LAMP_HEIGHT, 0.0)
    if base == "stem":
        stem = make_rod((0, 1, 0), (0, shade_bottom + 2, 0), stem_radius, stem_radius, 10)
        parts = [_build_foot(foot_radius, stem_radius, rng), stem]
    elif base == "vase":
        parts = [_build_vase(shade_bottom, rng)]
    elif base == "tripod":
        hub_y, hub_radius = shade_bottom - rng.uniform(2.5, 9 if is_floor_lamp else 4), stem_radius + 0.9
        leg_offset = foot_radius + rng.uniform(3.5, 5)
        leg = make_rod((0, 0, -leg_offset), (0, hub_y, -0.6), 1.15, stem_radius + 0.1)
        hub = revolve_profile([(hub_radius, hub_y - 2), (hub_radius, hub_y + 1), (stem_radius, shade_bottom + 2)], 10)
        parts = [*repeat_radially(leg, 3), hub]
    else:
        radius_x = (1.08 * shade_radius + stem_radius + rng.uniform(5.5, 13 if is_floor_lamp else 8)) / 2
        radius_y = rng.uniform(8, 10) if is_floor_lamp else rng.uniform(7, 8)
        center_y = LAMP_HEIGHT - stem_radius - radius_y
        arc = make_arc(180, 0, 11) * (radius_x, radius_y) + (radius_x, center_y)
        arm = sweep_section([(0, 1), *arc, (2 * radius_x, center_y - 2)], make_circle(8) * stem_radius, Z)
        parts = [_build_foot(foot_radius + 0.5, stem_radius, rng), arm]
        shade_position = (2 * radius_x, center_y + 1, 0.0)
    parts = reflect_randomly([*parts, shade + shade_position], rng)
    height_meters = rng.uniform(1.35, 1.7) if is_floor_lamp else rng.uniform(0.4, 0.6)
    return parts, height_meters / LAMP_HEIGHT


LAMP = Category(
    name="lamp",
    nouns=("lamp",),
    attributes={
        "height": {
            "floor": Terms(adjectives=("tall",), nouns=("floor lamp", "standing lamp")),
            "table": Terms(adjectives=("short",), nouns=("table lamp", "bedside lamp")),
        },
        "shade": {
            "cone": Terms(features=("a cone shade", "a conical shade", "a tapered shade")),
            "drum": Terms(features=("a drum shade", "a cylindrical shade")),
            "globe": Terms(nouns=("globe lamp",), features=("a globe shade", "a ball-shaped shade")),
            "dome": Terms(features=("a dome shade", "a mushroom-shaped shade")),
        },
        "base": {
            "stem": Terms(supports=("a straight stem", "a straight pole")),
            "tripod": Terms(
                adjectives=("three-legged",), nouns=("tripod lamp",), supports=("a tripod base", "three legs")
            ),
            "arc": Terms(nouns=("arc lamp",), supports=("a curved arm", "an arching arm")),
            "vase": Terms(supports=("a vase-shaped base", "a bulbous base")),
        },
    },
    build_parts=build_lamp,
    held_out=(
        {"shade": "globe", "base": "tripod"},
        {"height": "table", "shade": "drum", "base": "arc"},
        {"height": "floor", "shade": "dome", "base": "stem"},
    ),
    excluded=({"height": "floor", "base": "vase"},),
)
