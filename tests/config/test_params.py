import re

import pytest
import torch
from ruamel.yaml import YAML

from shapewright.config.networks import ClassifierSpec, DenoiserSpec, MixerSpec, SuperresSpec
from shapewright.config.params import Params, find_prompt_run, read_params, validate_params
from shapewright.config.presets import load_preset, render_params, render_updated_params
from shapewright.errors import ShapewrightError
from shapewright.networks.autoencoder import Autoencoder
from shapewright.networks.blocks import TokenBatch
from shapewright.networks.classifier import Classifier
from shapewright.networks.mixer import MixerDenoiser
from shapewright.networks.superres import CoarseCondition, Superres, TiledSuperres
from shapewright.networks.uinu import UinUNet
from tests.networks.factories import GRID_NETWORK
from tests.projects import ROOT

PRESETS = sorted((ROOT / "presets").glob("*.yaml"))
QUICK = render_params(ROOT / "presets/quick.yaml")


@pytest.mark.parametrize("preset", PRESETS, ids=lambda path: path.stem)
def test_render_params_writes_every_key_of_a_preset(preset):
    assert YAML(typ="safe").load(render_params(preset)) == load_preset(preset).model_dump(mode="json")


def test_params_of_the_checkout_are_complete():
    assert render_updated_params(ROOT / "params.yaml") is None, "run `shapewright update`"


@pytest.mark.parametrize("preset", [path for path in PRESETS if "paper" not in path.stem], ids=lambda path: path.stem)
def test_networks_of_a_preset_have_compatible_shapes(preset):
    params = load_preset(preset)
    autoencoder = Autoencoder(params.autoencoder.network)
    denoiser = UinUNet(DenoiserSpec(network=params.text.network, channels=autoencoder.spec.channels, text_width=4))
    classifier = Classifier(ClassifierSpec(network=params.classifier.network, categories=("a", "b", "c")))
    latent = autoencoder.encode(torch.rand(1, 1, 64, 64, 64)).mean
    field = autoencoder.decode(
        denoiser(latent, torch.zeros(1), TokenBatch(torch.ones(1, 2, 4), torch.ones(1, 2).bool()))
    )
    assert classifier(field[:, 0] > 1).shape == (1, 3)
    voxel = MixerDenoiser(MixerSpec(network=params.voxel.network, truncation=2, paired=params.voxel.paired))
    coarse = voxel(torch.randn(1, 1, 32, 32, 32), torch.zeros(1), torch.zeros(1, params.voxel.network.components))
    superres = Superres(SuperresSpec(network=params.superres.network, truncation=2, resolution=64))
    assert (
        TiledSuperres(superres)
        .bind_condition(CoarseCondition(coarse.detach(), torch.zeros(1)))(field, torch.zeros(1))
        .shape
        == field.shape
    )


def test_paper_text_preset_has_the_published_parameter_counts():
    params = load_preset(ROOT / "presets/paper-text.yaml")
    with torch.device("meta"):
        networks = (
            Autoencoder(params.autoencoder.network),
            UinUNet(DenoiserSpec(network=params.text.network, channels=8, text_width=768)),
        )
    assert [sum(p.numel() for p in network.parameters()) for network in networks] == pytest.approx(
        [13.4e6, 466e6], rel=0.01
    )


def write_edited_params(tmp_path, old, new):
    assert old in QUICK
    (tmp_path / "params.yaml").write_text(QUICK.replace(old, new, 1), encoding="utf-8")
    return tmp_path / "params.yaml"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "  caption_dropout:",
            "  caption_droput:",
            'text.caption_droput: unknown key; did you mean "caption_dropout"',
        ),
        ("method: dpm++", "method: euler", "sampler.method: .*'ddim'.*got 'euler'"),
        ("batch: 8", "batch: 0", "autoencoder.training.batch: .*greater than 0"),
        ("batch: 8", "batch: true", "autoencoder.training.batch: must be an integer, got true"),
        ("heads: 4", "heads: 5", "text.network: every width must be a multiple of heads"),
        ("offset: 1.0", "offset: 0.4", "voxelize.offset: must be more than 0.5"),
        ("truncation: 2.0", "truncation: 1.0", "autoencoder.network.truncation .* cannot exceed voxelize.truncation"),
        ("    all: {", "    ../all: {", "voxel.runs.../all: a name must be a lowercase letter"),
        ("[64, 128]", "[64, 64]", "superres.resolutions: must not contain duplicates"),
        ("[64, 128]", "[128]", "sample_cascade.resolution is 64: make it 32"),
        ("shapes_at_128: 500", "shapes_at_128: 0", "shapes_at_128 must be more than 0"),
        ("kernels: [3, 1]", "kernels: [3]", "completion.network: widths, blocks and kernels must have equal lengths"),
        (
            QUICK[QUICK.index("    backbone: mixer") : QUICK.index("  paired:")],
            "    {backbone: unet, fold: 8, widths: [8, 8, 8], blocks: [0, 0, 0], kernels: [1, 1, 1],\n"
            "     heads: 1, dropout: 0}\n",
            "voxel: paired halves the grid once more",
        ),
        ("    context: 2", "    context: 0", "superres.network.*context: .*greater than 0"),
        ("source: builtin", "source: folder", "data: .*needs either files.meshes or urls"),
        ("files: {}", "files: {meshes: mine}", 'data: .*set source to "folder"'),
        ("files: {}", "files: {mesh: mine}", "data.files.mesh: .*'meshes'"),
        ("format_version: 2", "format_version: 9", "has format version 9"),
        ("sampler:\n", "sampler:\n  method: ddim\n", "duplicate key"),
    ],
)
def test_read_params_names_the_invalid_key(tmp_path, old, new, message):
    with pytest.raises(ShapewrightError, match=message):
        read_params(write_edited_params(tmp_path, old, new))


def test_read_params_fills_an_omitted_key_with_the_default_of_its_section(tmp_path):
    assert read_params(write_edited_params(tmp_path, "    ema: 0.95\n", "")) == Params()


def test_render_updated_params_adds_omitted_keys_and_keeps_values_and_comments(tmp_path):
    path = write_edited_params(tmp_path, "  caption_dropout: 0.1\n", "  # my comment\n")
    path.write_text(path.read_text("utf-8").replace("steps: 2000", "steps: 2345  # my reason"), "utf-8")
    expected = read_params(path)
    path.write_text(text := render_updated_params(path), "utf-8")
    assert all(part in text for part in ("caption_dropout: 0.1", "# my comment", "steps: 2345  # my reason"))
    assert (read_params(path), render_updated_params(path)) == (expected, None)


def test_version_1_params_keep_the_meaning_of_their_omitted_keys(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text("voxelize: {shapes_at_128: 5}\nevaluate: {sets: {points: 64}}\n")
    expected = read_params(path)
    assert (expected.voxelize.truncation, expected.evaluate.sets.draws, expected.evaluate.sets.emd_points) == (
        3,
        3,
        None,
    )
    path.write_text(render_updated_params(path), "utf-8")
    assert read_params(path) == expected


def test_docs_mention_every_key():
    docs = " ".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    keys = set(re.findall(r"(?m)^ *(\w+):", QUICK))
    assert {key for key in keys if not re.search(rf"[`. {{]{key}[`.:]", docs)} == set()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, "all"),
        ({"data": {"source": "builtin"}, "text": {"latent": False}}, "all"),
        ({"data": {"source": "builtin"}, "prompt_run": "all"}, "all"),
        ({"prompt_run": ""}, None),
        ({"voxel": {"runs": {}}}, None),
        ({"voxel": {"network": GRID_NETWORK.model_dump()}}, None),
        ({"superres": {"resolutions": [128]}, "sample_cascade": {"resolution": 32}}, None),
        ({"voxel": {"runs": {"all": {"categories": ["bed"], "by_category": True}}}}, None),
        (
            {
                "voxel": {"runs": {"all": {"categories": ["bed"], "by_category": True}}},
                "text": {"training": {"categories": ["bed"]}},
            },
            "all",
        ),
    ],
)
def test_find_prompt_run_needs_a_prior_that_covers_the_prompts(overrides, expected):
    overrides.setdefault("data", {"source": "folder", "files": {"meshes": "mine"}})
    assert find_prompt_run(validate_params(overrides, ROOT)) == expected
    if expected is None:
        overrides["text"]["latent"] = False
        with pytest.raises(ShapewrightError, match="cannot serve prompts"):
            validate_params(overrides, ROOT)


def test_the_latent_model_serves_the_built_in_prompts_and_an_unknown_prompt_run_is_rejected():
    assert find_prompt_run(Params()) is None
    with pytest.raises(ShapewrightError, match=r'prompt_run must be .* got "chairs"'):
        validate_params({"prompt_run": "chairs"}, ROOT)
