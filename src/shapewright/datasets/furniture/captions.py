"""Generate captions from attribute values and templates. Training and held-out shapes share no caption."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from random import Random

from shapewright.datasets.furniture.schema import AttributeValues, Category

Mention = tuple[tuple[str, str], ...]
"""The (attribute, value) pairs that a caption names."""

MAX_WORD_COUNT = 16
TRAINING_CAPTIONS_PER_MENTION = 6  # limited because each distinct caption costs a forward pass of the text encoder


@dataclass(frozen=True)
class Templates:
    """Format strings. `{subject}` is a noun with its adjectives, and `{a_subject}` adds the indefinite article."""

    without_features: tuple[str, ...]
    with_features: tuple[str, ...]
    with_support: tuple[str, ...]  # `{other_features}` is empty, or "with" and the features other than the support


TRAINING_TEMPLATES = Templates(
    without_features=("{a_subject}", "{subject}", "this is {a_subject}"),
    with_features=(
        "{a_subject} with {features}",
        "{subject} with {features}",
        "this {subject} has {features}",
        "{a_subject} that has {features}",
    ),
    with_support=("{a_subject}{other_features} on {support}", "{a_subject}{other_features} standing on {support}"),
)
HELD_OUT_TEMPLATES = Templates(
    without_features=("I need {a_subject}", "make me {a_subject}"),
    with_features=(
        "{a_subject} featuring {features}",
        "I need {a_subject} with {features}",
        "{a_subject} that comes with {features}",
    ),
    with_support=("{a_subject}{other_features} that rests on {support}",),
)


@dataclass(frozen=True)
class Phrase:
    """One choice of terms for a mention, before it is substituted into a template."""

    subject: str
    features: tuple[str, ...]
    supports: tuple[str, ...]

    def format_captions(self, templates: Templates) -> list[str]:
        """Fill in each applicable template, and omit captions longer than `MAX_WORD_COUNT`."""
        features = self.features + self.supports
        applicable = templates.with_features if features else templates.without_features
        if self.supports:
            applicable += templates.with_support
        fields = {
            "subject": self.subject,
            "a_subject": f"{'an' if self.subject[0] in 'aeiouL' else 'a'} {self.subject}",  # "an L-shaped sofa"
            "features": _join_features(features),
            "other_features": f" with {_join_features(self.features)}," if self.features else "",
            "support": _join_features(self.supports),
        }
        captions = (template.format(**fields) for template in applicable)
        return [caption for caption in captions if len(caption.split()) <= MAX_WORD_COUNT]


def _join_features(features: tuple[str, ...]) -> str:
    """Join `features` with the negated ones last, because "no arms and legs" is ambiguous."""
    ordered = sorted(features, key=lambda feature: feature.startswith("no "))
    return f"{', '.join(ordered[:-1])} and {ordered[-1]}" if len(ordered) > 1 else "".join(ordered)


def sample_mention(attributes: AttributeValues, attribute_count: int, rng: Random) -> Mention:
    """Return a random subset of `attributes`, in their original order."""
    pairs = list(attributes.items())
    return tuple(pairs[index] for index in sorted(rng.sample(range(len(pairs)), attribute_count)))


def generate_phrases(category: Category, mention: Mention) -> Iterator[Phrase]:
    """Yield every choice of terms for `mention` that has one noun and at most two adjectives."""
    options = [
        [(role, term) for role, terms in vars(category.attributes[attribute][value]).items() for term in terms]
        for attribute, value in mention
    ]
    for choice in product(*options):
        adjectives, nouns, features, supports = (
            tuple(term for term_role, term in choice if term_role == role)
            for role in ("adjectives", "nouns", "features", "supports")
        )
        if len(nouns) <= 1 and len(adjectives) <= 2:
            for noun in nouns or category.nouns:
                yield Phrase(" ".join((*adjectives, noun)), features, supports)


class CaptionGenerator:
    """Samples the captions of one category from a small fixed set per mention, and records each caption's mention."""

    def __init__(self, category: Category, seed: int) -> None:
        self.category, self.seed = category, seed
        self.mentions: dict[str, Mention] = {}
        self._candidates: dict[Mention, tuple[list[str], list[str]]] = {}

    def sample_captions(self, attributes: AttributeValues, held_out: bool, rng: Random) -> list[str]:
        """Return 3 to 5 captions, ordered by the number of attributes that they name, from one to all.

        A quarter of the training shapes also get a caption that names only the category.
        """
        attribute_counts = [1, 2, len(attributes)]
        if rng.random() < 0.7:
            attribute_counts.insert(2, len(attributes) - 1)
        if not held_out and rng.random() < 0.25:
            attribute_counts.insert(0, 0)
        captions: list[str] = []
        for attribute_count in attribute_counts:
            mention = sample_mention(attributes, attribute_count, rng)
            caption = rng.choice([text for text in self._get_candidates(mention, held_out) if text not in captions])
            self.mentions[caption] = mention
            captions.append(caption)
        return captions

    def _get_candidates(self, mention: Mention, held_out: bool) -> list[str]:
        """Return the captions for `mention`. Of the held-out ones, two use held-out templates and one does not."""
        if mention not in self._candidates:
            rng = Random(f"{self.seed} {self.category.name} {mention}")
            phrases = list(generate_phrases(self.category, mention))
            rng.shuffle(phrases)
            training_count = TRAINING_CAPTIONS_PER_MENTION
            in_distribution = _sample_distinct_captions(phrases, TRAINING_TEMPLATES, training_count + 1, rng)
            out_of_distribution = _sample_distinct_captions(phrases[::-1], HELD_OUT_TEMPLATES, 2, rng)
            self._candidates[mention] = (
                in_distribution[:training_count],
                out_of_distribution + in_distribution[training_count:],
            )
        training_captions, held_out_captions = self._candidates[mention]
        return held_out_captions if held_out else training_captions


def _sample_distinct_captions(phrases: list[Phrase], templates: Templates, count: int, rng: Random) -> list[str]:
    """Return up to `count` distinct captions, using `phrases` in round-robin order."""
    unused_captions: dict[Phrase, list[str]] = {}
    captions: list[str] = []
    for phrase in phrases * count:
        if phrase not in unused_captions:
            unused_captions[phrase] = phrase.format_captions(templates)
        if candidates := unused_captions[phrase]:
            captions.append(candidates.pop(rng.randrange(len(candidates))))
        if len(captions) == count:
            break
    return captions
