"""dvc.yaml against the code: an untracked param gives stale results, and a needless import reruns training."""

import ast
from contextlib import chdir
from itertools import chain

import pytest

from shapewright.config.params import Params
from shapewright.pipeline.definition import CHECK_STAGE, ENABLE_FLAGS, list_all_outputs, parse_stages
from shapewright.pipeline.pins import format_pin
from shapewright.runtime.fingerprint import find_source_file, hash_module_graph
from tests.projects import ROOT

STAGES = parse_stages((ROOT / "dvc.yaml").read_bytes())


@pytest.fixture(autouse=True)
def checkout_directory():
    with chdir(ROOT):
        yield


def format_attribute(node):
    if isinstance(node, ast.Attribute):
        return f"{format_attribute(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "?"


def is_overlapping(key, other_key):
    return f"{key}.".startswith(f"{other_key}.") or f"{other_key}.".startswith(f"{key}.")


def test_every_stage_has_a_script_and_depends_on_its_pin():
    assert {file.stem for file in ROOT.glob("stages/[!_]*.py")} == STAGES.keys()
    assert [name for name, stage in STAGES.items() if f"pins/{name}.json" not in stage.get("deps", ())] == [CHECK_STAGE]


@pytest.mark.parametrize("name", sorted(STAGES.keys() - {CHECK_STAGE, "inputs", "origins", "forecast"}))
def test_stage_tracks_the_params_that_it_reads(name):
    modules = {
        module for module in hash_module_graph(f"stages.{name}") if "stages." in module or ".pipeline." in module
    }
    nodes = chain.from_iterable(ast.walk(ast.parse(find_source_file(module).read_bytes())) for module in modules)
    keys = {key.removeprefix("params.") for key in map(format_attribute, nodes) if key.startswith("params.")}
    tracked_keys = STAGES[name].get("params", [])
    assert {key for key in keys if not any(is_overlapping(key, tracked) for tracked in tracked_keys)} == set()


@pytest.mark.parametrize("section", ["voxel", "superres", "completion"])
def test_foreach_training_tracks_every_key_of_its_section(section):
    stage = STAGES[f"train_{section}"]
    keys = {f"{section}.{key}" for key, _ in getattr(Params(), section)} - {stage["foreach"].strip("${}")}
    assert keys <= set(stage["params"])


@pytest.mark.parametrize("name", ENABLE_FLAGS)
def test_stage_tracks_its_enable_flags(name):
    for flag in chain(*ENABLE_FLAGS[name]):
        assert any(f"{flag}.".startswith(f"{key}.") for key in STAGES[name]["params"])


@pytest.mark.parametrize("name", [name for name in STAGES if name.startswith("train_")])
def test_training_does_not_import_generation_or_scoring_code(name):
    packages = {module.split(".")[1] for module in hash_module_graph(f"stages.{name}") if "." in module}
    assert "training" in packages
    assert not packages & {"generation", "metrics", "evaluation", "reporting"}


def test_pin_holds_the_omitted_defaults_of_tracked_sections_only():
    assert format_pin("sample", {"sampler.steps": 9}) != format_pin("sample", {"sampler.steps": 8})
    assert format_pin("train_text", {"sampler.steps": 9}) == format_pin("train_text", {})


def test_list_all_outputs_expands_foreach_and_tolerates_a_users_stage(tmp_path):
    (tmp_path / "dvc.yaml").write_text(
        "stages:\n"
        "  superres: {foreach: '${superres.resolutions}', do: {outs: ['a-${item}', {b: {persist: true}}]}}\n"
        "  mine: {foreach: '${my_variable}', do: {outs: ['c-${item}']}}\n"
    )
    with chdir(tmp_path):
        assert list(map(str, list_all_outputs(Params()))) == ["a-64", "a-128"]
