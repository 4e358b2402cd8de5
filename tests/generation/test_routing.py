from dataclasses import replace

import numpy as np
import pytest

from shapewright import ShapewrightError
from shapewright.generation.routing import GenerationRequest
from tests.generation.examples import create_voxel_generator, remove_superres


def select_generator_name(model, prompt="", category=None, resolution=64, run=None):
    return model.plan_generation(GenerationRequest(prompt, category, resolution, run, None, None)).run or "text"


def test_select_plan_prefers_the_most_specific_generator(model):
    category_sizes = {"any": {"": 1}, "two": {"chair": 1, "bed": 1}, "one": {"chair": 1}}
    generators = {name: create_voxel_generator(model, sizes) for name, sizes in category_sizes.items()}
    model = replace(model, voxel_generators=generators)
    names = [select_generator_name(model, category=category) for category in ("CHAIR", "bed", "lamp", None)]
    assert names == ["one", "two", "text", "any"]
    assert select_generator_name(model, "a chair") == "text"
    assert select_generator_name(model, category="chair", run="two") == "two"


@pytest.mark.parametrize(("resolution", "expected"), [(32, "all"), (128, "text")])
def test_select_plan_uses_the_text_generator_if_superres_is_missing(model, resolution, expected):
    assert select_generator_name(remove_superres(model, 64), category="bed", resolution=resolution) == expected


def test_select_plan_converts_a_category_to_a_caption_without_a_cascade(model):
    model = replace(model, voxel_generators={})
    np.testing.assert_array_equal(model.generate(category="Chair")[0].values, model.generate("a chair")[0].values)


@pytest.mark.parametrize(
    ("missing_superres", "overrides", "arguments", "message"),
    [
        ((128,), {}, {"prompt": "a bed", "resolution": 128}, "Add 128 to superres.resolutions"),
        ((64, 128), {"text": None}, {"resolution": 128}, "Add 64 and 128 to superres"),
        ((), {"text": None}, {"prompt": "a bed"}, "no text generator.*text.enabled"),
        ((), {"voxel_generators": {}}, {"category": "bed", "resolution": 32}, "voxel.runs"),
        ((), {"text": None}, {"category": "boat"}, 'no category "boat".*chair'),
        ((), {}, {"category": "boat"}, 'no category "boat".*chair'),
        ((), {}, {"run": "mine"}, 'no run "mine". Available runs: all'),
        ((), {}, {"category": "bed", "guidance": 2}, "prompts only"),
        ((), {}, {"prompt": "a chair " * 50}, "exceeds CLIP's context length"),
        ((), {}, {"prompt": "a chair", "category": "bed"}, "not both"),
        ((), {}, {"resolution": 96}, "32, 64 or 128, got 96"),
        ((), {}, {"resolution": 128, "n": 126}, "between 1 and 125"),
        ((), {}, {"n": 10**9}, "between 1 and 1000"),
        ((), {}, {"n": 0}, "between 1 and 1000.*got 0"),
        ((), {}, {"seed": -1}, "seed must be non-negative, got -1"),
        ((), {}, {"steps": 0}, "steps: .*greater than 0"),
    ],
)
def test_generate_rejects_unsupported_requests(model, missing_superres, overrides, arguments, message):
    with pytest.raises(ShapewrightError, match=message):
        replace(remove_superres(model, *missing_superres), **overrides).generate(**arguments)
