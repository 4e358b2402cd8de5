"""The schema of a furniture category: its attributes, their caption terms and its mesh generator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product

from numpy.random import Generator

from shapewright.datasets.furniture.primitives import Part

AttributeValues = Mapping[str, str]
"""Attribute name to value, for all attributes of a category or a subset of them."""

Assembly = tuple[list[Part], float]
"""Parts and meters per unit. A unit is about one cell of a 64³ grid: the longest side is about 50 units."""


@dataclass(frozen=True)
class Terms:
    """The caption terms for one attribute value, by grammatical role."""

    adjectives: tuple[str, ...] = ()
    nouns: tuple[str, ...] = ()  # replace the category's noun
    features: tuple[str, ...] = ()  # follow "with" or "has"
    supports: tuple[str, ...] = ()  # features that may also follow "on"


@dataclass(frozen=True)
class Category:
    name: str
    nouns: tuple[str, ...]
    attributes: Mapping[str, Mapping[str, Terms]]  # attribute -> value -> terms, in the order of caption adjectives
    build_parts: Callable[[AttributeValues, Generator], Assembly]
    held_out: tuple[AttributeValues, ...] = ()  # combinations that occur only in the val and test splits
    excluded: tuple[AttributeValues, ...] = ()  # combinations that are never generated

    def collect_nouns(self) -> set[str]:
        """Return the nouns of the category and of all its attribute values."""
        value_nouns = (terms.nouns for values in self.attributes.values() for terms in values.values())
        return set(self.nouns).union(*value_nouns)

    def list_combinations(self, held_out: bool) -> list[AttributeValues]:
        """Return the complete combinations that are not excluded: the held-out ones, or all the others."""
        combinations = (
            dict(zip(self.attributes, values, strict=True)) for values in product(*self.attributes.values())
        )
        return [
            combination
            for combination in combinations
            if not _contains_any(combination, self.excluded) and _contains_any(combination, self.held_out) == held_out
        ]


def _contains_any(attributes: AttributeValues, combinations: tuple[AttributeValues, ...]) -> bool:
    return any(combination.items() <= attributes.items() for combination in combinations)
