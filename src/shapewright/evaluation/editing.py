"""Score how well edits and text-guided completions match their prompts, and how far an edit is from its source."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from shapewright.config.networks import AUTOENCODER_RESOLUTION
from shapewright.evaluation.completion_cases import Case, Example, TaskEvaluation, sample_once
from shapewright.evaluation.mesh_validity import MeshValidity, check_mesh_validity, score_mesh_validity
from shapewright.generation.model import Model
from shapewright.generation.text import TextRequest
from shapewright.geometry.grid import compute_iou
from shapewright.geometry.regions import clip_mesh
from shapewright.metrics.attributes import read_attributes
from shapewright.metrics.intervals import Scores, estimate_mean, estimate_success_rate

BELOW_SEAT_PLANE = np.array([[0, -1, 0, -0.3]])  # y < -0.3 is below the seat of every built-in chair
ARM_PROMPTS = {"a chair with arms": "yes", "a chair without arms": "no"}  # to the expected value of `arms`
WEAK_STRENGTH_FACTOR, STRONG_STRENGTH_FACTOR = 0.5, 1.25  # relative to the model's default strength
DISTANCE_KEYS = "distance_weaker", "distance", "distance_stronger", "distance_fresh"
MAX_LEG_EXAMPLE_COUNT = 8
MAX_EDIT_EXAMPLE_COUNT = 12


def score_leg_completions(model: Model, chairs: Iterable[Case]) -> TaskEvaluation:
    """Complete the legs of each built-in chair with each of `ARM_PROMPTS`, using the default placement."""
    hits, examples = [], []
    validities: list[MeshValidity] = []
    for case in chairs:
        legs = clip_mesh(case.mesh, BELOW_SEAT_PLANE)
        shapes = [sample_once(model.plan_editing(legs, prompt), case.row) for prompt in ARM_PROMPTS]
        for shape, expected_arms in zip(shapes, ARM_PROMPTS.values(), strict=True):
            hits.append(read_attributes(shape.occupancy, "chair")["arms"] == expected_arms)
        validities += map(check_mesh_validity, shapes)
        examples.append(Example(", then ".join(ARM_PROMPTS), legs, shapes))
    scores = {"attribute_acc": estimate_success_rate(hits), **score_mesh_validity(validities)}
    return TaskEvaluation(scores, len(examples), examples[:MAX_LEG_EXAMPLE_COUNT])


def select_attribute_edit(case: Case, occupancy: np.ndarray, mentions: pd.DataFrame) -> pd.Series:
    """Return a random row of `mentions` whose caption names exactly one attribute value, which the shape lacks.

    If the category of `case` has no such caption, any row of `mentions` is returned.
    """
    current_values = read_attributes(occupancy, case.category)
    candidates = mentions[(mentions["category"] == case.category) & ~mentions["caption"].duplicated(keep=False)]
    candidates = candidates[candidates["value"] != candidates["attribute"].map(current_values)]
    return (candidates if len(candidates) else mentions).sample(random_state=case.row).iloc[0]


def score_edits(
    model: Model, cases: Iterable[Case], fallback_prompts: Sequence[str], mentions: pd.DataFrame | None
) -> TaskEvaluation:
    """Edit each case at three strengths, and compare with a sample of the same prompt that ignores the source.

    Prompts come from the built-in dataset's `mentions`, or if it is None from `fallback_prompts`, one per case.
    """
    generator, default_strength = model.text, model.editing_settings.strength
    assert generator
    strengths = (
        WEAK_STRENGTH_FACTOR * default_strength,
        default_strength,
        min(STRONG_STRENGTH_FACTOR * default_strength, 1),
    )
    distance_rows, hits, validities = [], [], []
    examples: list[Example] = []
    for case, prompt in zip(cases, fallback_prompts, strict=True):
        known_geometry = model.plan_editing(case.mesh, prompt, strength=default_strength, place="whole").known_geometry
        assert known_geometry
        source_occupancy = known_geometry.get_bounds(AUTOENCODER_RESOLUTION).input_distances < 0
        attribute_edit = None if mentions is None else select_attribute_edit(case, source_occupancy, mentions)
        prompt = prompt if attribute_edit is None else attribute_edit["caption"]
        edits = [
            sample_once(model.plan_editing(case.mesh, prompt, strength=strength, place="whole"), case.row)
            for strength in strengths
        ]
        default_edit = edits[1]
        empty_tokens, tokens = generator.embed_prompts(["", prompt])
        request = TextRequest(tokens, (case.row,))
        independent_sample = next(generator.sample_shapes([request], empty_tokens, generator.metadata.sampler))
        distance_rows.append(
            [1 - compute_iou(shape.occupancy, source_occupancy) for shape in (*edits, independent_sample)]
        )
        if attribute_edit is not None:
            edited_values = read_attributes(default_edit.occupancy, case.category)
            hits.append(edited_values.get(attribute_edit["attribute"]) == attribute_edit["value"])
        validities.append(check_mesh_validity(default_edit))
        if len(examples) < MAX_EDIT_EXAMPLE_COUNT:
            examples.append(Example(prompt, case.mesh, edits))
    distances = dict(zip(DISTANCE_KEYS, np.transpose(distance_rows), strict=True))
    scores: Scores = {
        "attribute_acc": estimate_success_rate(hits),
        **{key: estimate_mean(values) for key, values in distances.items()},
        "nearer": estimate_success_rate((distances["distance"] < distances["distance_fresh"]).tolist()),
        **score_mesh_validity(validities),
    }
    return TaskEvaluation(scores, len(validities), examples)
