from dataclasses import replace

import numpy as np
import pytest

import shapewright
from shapewright.config.model import CascadeTextMetadata, PriorMetadata, PromptMetadata
from shapewright.config.params import Params
from shapewright.generation.cascade_text import CascadeTextGenerator
from shapewright.generation.prior import DescriptorGenerator
from shapewright.generation.routing import GenerationRequest
from tests.networks.factories import CPU, create_mixer_denoiser, create_prior


@pytest.fixture(autouse=True)
def float32_precision(monkeypatch):
    monkeypatch.setenv("SHAPEWRIGHT_PRECISION", "float32")


@pytest.fixture(scope="module")
def prior_model(model, clip, tmp_path_factory):
    """A saved and reloaded model whose only text generator is an untrained prior."""
    metadata = PriorMetadata(diffusion=Params().prior.diffusion, sampler=Params().prior_sampler)
    descriptor_generator = DescriptorGenerator(metadata, create_prior({"chair": 2, "bed": 1}, 512), CPU)
    generator = replace(
        model.voxel_generators["all"], denoiser=create_mixer_denoiser(), descriptor_generator=descriptor_generator
    )
    prompts = CascadeTextMetadata(run="all", **model.text.metadata.model_dump(include=set(PromptMetadata.model_fields)))
    cascade_text = CascadeTextGenerator(prompts, generator, model.upsampler, CPU)
    directory = tmp_path_factory.mktemp("model")
    replace(model, text=None, voxel_generators={"all": generator}, cascade_text=cascade_text).save(directory)
    loaded_model = shapewright.load_model(directory)
    loaded_model.cascade_text.clip = clip
    return loaded_model


def sample_values(model, seeds=((0,),), prompt="", category=None, guidance=None):
    plan = model.plan_generation(GenerationRequest(prompt, category, 64, None, None, guidance))
    return next(plan.sample_shapes(seeds)).values


def test_a_sample_depends_on_its_prompt_and_guidance_but_not_on_its_batch(prior_model):
    expected = sample_values(prior_model, prompt="a chair")
    assert expected.shape == (64, 64, 64)
    np.testing.assert_allclose(sample_values(prior_model, [(0,), (1,)], "a chair"), expected, atol=1e-4)
    for options in ({"prompt": "a bed"}, {"prompt": "a chair", "guidance": 4}):
        assert np.abs(sample_values(prior_model, **options) - expected).max() > 2e-4


def test_each_category_conditions_the_prior(prior_model):
    assert len({sample_values(prior_model, category=name).tobytes() for name in ("chair", "bed", None)}) == 3


def test_a_model_with_only_a_prior_warns_of_unknown_prompts(prior_model):
    assert "far from" in prior_model.note_on("a dragon")
    assert prior_model.note_on("a chair") == ""
