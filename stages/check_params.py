"""Validate params and paths, protect user files, and pin each stage's code. It runs first, at every `dvc repro`."""

from shapewright.config.params import Params
from shapewright.pipeline import paths
from shapewright.pipeline.definition import list_all_outputs
from shapewright.pipeline.input_checks import check_user_paths
from shapewright.pipeline.output_guard import check_outputs
from shapewright.pipeline.pins import write_pins

# Later stages depend on these directories, which must exist even if their `foreach` stage has no entries.
FOREACH_DIRECTORIES = paths.INPUTS, paths.SOURCE_MODEL_DIGESTS, paths.CASCADE, paths.COMPLETION


def run(params: Params) -> None:
    outputs = list(list_all_outputs(params))
    check_user_paths(params, [*FOREACH_DIRECTORIES, *outputs])
    check_outputs(outputs)
    write_pins()
    for directory in FOREACH_DIRECTORIES:
        directory.mkdir(parents=True, exist_ok=True)
        if not (directory / "checked").exists():
            (directory / "checked").write_text("The params are valid.\n", encoding="utf-8")
