"""Caption augmentation: synonyms, and style, color, material and room words that are independent of the geometry."""

from collections.abc import Mapping
from dataclasses import replace
from random import Random

from shapewright.datasets.furniture.captions import TRAINING_TEMPLATES, generate_phrases, sample_mention
from shapewright.datasets.furniture.schema import AttributeValues, Category

CAPTIONS_PER_SHAPE = 3
# Category name -> synonym -> the attribute values that the synonym requires.
SYNONYMS: Mapping[str, Mapping[str, AttributeValues]] = {
    "chair": {
        "kitchen chair": {"base": "legs", "arms": "no"},
        "side chair": {"base": "legs", "arms": "no"},
        "dining chair": {"base": "legs"},
        "Windsor chair": {"base": "legs", "back": "slatted"},
        "desk chair": {"base": "swivel"},
        "computer chair": {"base": "swivel", "back": "solid"},
        "office chair": {"base": "swivel", "back": "solid"},
        "rocker": {"base": "rocker"},
        "rocking chair": {"base": "rocker"},
        "tulip chair": {"base": "pedestal", "back": "solid"},
        "armchair": {"arms": "yes", "base": "legs"},
    },
    "table": {
        "dining table": {"height": "tall", "shelf": "no"},
        "kitchen table": {"height": "tall", "shelf": "no", "base": "legs"},
        "side table": {"height": "tall", "top": "square"},
        "end table": {"height": "tall", "top": "square", "shelf": "yes"},
        "bistro table": {"height": "tall", "top": "round", "base": "pedestal"},
        "cafe table": {"height": "tall", "base": "pedestal"},
        "trestle table": {"height": "tall", "top": "rectangular", "base": "crossed"},
        "conference table": {"height": "tall", "top": "oval", "shelf": "no"},
        "workbench": {"height": "tall", "top": "rectangular", "base": "legs", "shelf": "yes"},
        "coffee table": {"height": "low"},
    },
    "sofa": {
        "loveseat": {"layout": "straight", "arms": "yes"},
        "settee": {"layout": "straight"},
        "sectional": {"layout": "chaise"},
        "corner sofa": {"layout": "chaise"},
        "futon": {"layout": "straight", "arms": "no"},
    },
    "bed": {
        "king-size bed": {"width": "double", "canopy": "no"},
        "queen bed": {"width": "double", "canopy": "no"},
        "child's bed": {"width": "single", "canopy": "no"},
        "platform bed": {"footboard": "no", "canopy": "no"},
        "guest bed": {"canopy": "no"},
    },
    "lamp": {
        "desk lamp": {"height": "table", "base": "arc"},
        "reading lamp": {"base": "arc"},
        "table lamp": {"height": "table"},
        "floor lamp": {"height": "floor"},
    },
    "shelf": {"storage rack": {"back": "open"}, "display shelf": {}, "shoe rack": {"shape": "wide", "back": "open"}},
    "stool": {"barstool": {"height": "bar"}, "kitchen stool": {"height": "bar"}, "step stool": {"height": "low"}},
    "bench": {
        "park bench": {"back": "planks", "arms": "yes"},
        "garden bench": {"back": "slatted"},
        "dining bench": {"back": "none"},
        "pew": {"back": "solid", "base": "slabs"},
    },
    "lounge chair": {
        "reading chair": {},
        "accent chair": {"base": "legs"},
        "leather armchair": {},
        "comfy armchair": {},
    },
    "ottoman": {"footrest": {}, "pouffe": {"base": "floor"}},
    "cabinet": {
        "closet": {"kind": "wardrobe"},
        "night table": {"kind": "nightstand"},
        "TV unit": {"kind": "media"},
        "chest of drawers": {"kind": "dresser"},
    },
    "desk": {"study desk": {}, "work desk": {}},
}
STYLES = [
    "modern",
    "simple",
    "plain",
    "classic",
    "antique",
    "vintage",
    "rustic",
    "elegant",
    "minimalist",
    "Scandinavian",
    "industrial",
    "traditional",
    "mid-century",
    "farmhouse",
    "contemporary",
    "old",
    "sturdy",
    "cosy",
    "comfortable",
    "stylish",
    "sleek",
    "basic",
    "nice",
    "small",
    "large",
    "big",
]
COLORS = [
    "black",
    "white",
    "grey",
    "brown",
    "red",
    "blue",
    "green",
    "yellow",
    "beige",
    "dark",
    "pink",
    "orange",
    "painted",
]
MATERIALS = [
    "wood",
    "oak",
    "walnut",
    "pine",
    "teak",
    "metal",
    "steel",
    "plastic",
    "bamboo",
    "fabric",
    "velvet",
    "marble",
    "glass",
    "brass",
]
ROOMS = ["living room", "bedroom", "kitchen", "office", "hallway", "studio", "apartment", "dining room", "porch"]


def sample_augmented_captions(category: Category, attributes: AttributeValues, rng: Random) -> list[str]:
    """Return captions for a training shape. Each has a term that only augmentation uses, so none is held out."""
    synonyms = [
        synonym
        for synonym, required in SYNONYMS.get(category.name, {}).items()
        if required.items() <= attributes.items()
    ]
    captions: set[str] = set()
    while len(captions) < CAPTIONS_PER_SHAPE:
        mention = sample_mention(attributes, min(rng.choice((0, 1, 1, 2, 2, 3)), len(attributes)), rng)
        nouns = (rng.choice(synonyms),) if synonyms and rng.random() < 0.6 else category.nouns
        phrase = rng.choice(list(generate_phrases(replace(category, nouns=nouns), mention)))
        material, room = rng.choice(MATERIALS), rng.choice(ROOMS)
        style, color, material_adjective = rng.choice(STYLES), rng.choice(COLORS), rng.choice((material, "wooden"))
        suffixes = (f" made of {material}", f" in {color} {material}", f" for the {room}", f" for a {room}")
        suffix = rng.choice(suffixes) if rng.random() < 0.25 else ""
        adjectives = [word for word in (style, color, material_adjective) if rng.random() < 0.3]
        if adjectives or suffix or phrase.subject.endswith(tuple(set(synonyms) - category.collect_nouns())):
            phrase = replace(phrase, subject=" ".join((*adjectives, phrase.subject)))
            if candidates := phrase.format_captions(TRAINING_TEMPLATES):
                captions.add(rng.choice(candidates) + suffix)
    return sorted(captions)
