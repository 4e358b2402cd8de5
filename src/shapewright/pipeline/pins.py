"""Each stage's code dependency: `pins/STAGE.json`, with the digest of every module that its script imports.

The first stage rewrites the pins at each `dvc repro`, so DVC reruns exactly the stages whose code has changed.
"""

import json
from pathlib import Path
from typing import Any

from shapewright.config.migration import migrate_params
from shapewright.config.params import Params, list_omitted_defaults, read_yaml_mapping
from shapewright.errors import ShapewrightError
from shapewright.pipeline import paths
from shapewright.pipeline.definition import CHECK_STAGE, read_stages
from shapewright.runtime.cache import write_atomically
from shapewright.runtime.fingerprint import hash_module_graph


def get_pin_path(stage_name: str) -> Path:
    return paths.PINS / f"{stage_name}.json"


def list_pinned_stages() -> list[str]:
    return [name for name, stage in read_stages().items() if get_pin_path(name).as_posix() in stage.get("deps", ())]


def format_pin(stage_name: str, omitted_defaults: dict[str, Any]) -> str:
    """A default that params.yaml omits is invisible to DVC, so the pin of a stage that tracks its section holds it."""
    sections = tuple(f"{key}." for key in read_stages()[stage_name].get("params", ()) if isinstance(key, str))
    defaults = {f"params:{key}": value for key, value in omitted_defaults.items() if key.startswith(sections)}
    return json.dumps(hash_module_graph(f"stages.{stage_name}") | defaults, indent=1) + "\n"


def read_omitted_defaults() -> dict[str, Any]:
    values = migrate_params(read_yaml_mapping(paths.PARAMS), paths.PARAMS)
    return {".".join(key_path): value for key_path, value in list_omitted_defaults(Params(), values)}


def write_pins() -> None:
    omitted_defaults = read_omitted_defaults()
    for name in list_pinned_stages():
        path, content = get_pin_path(name), format_pin(name, omitted_defaults).encode()
        if not path.exists() or path.read_bytes() != content:
            with write_atomically(path) as temporary:
                temporary.write_bytes(content)


def check_pin(stage_name: str) -> None:
    """Reject code that changed after the pins were written, since DVC would record its result under the old pin."""
    if stage_name not in list_pinned_stages():
        return
    if not get_pin_path(stage_name).exists():
        write_pins()
    pinned = json.loads(get_pin_path(stage_name).read_bytes())
    for module, digest in hash_module_graph(f"stages.{stage_name}").items():
        if pinned.get(module) != digest:
            raise ShapewrightError(
                f"Module {module} has changed since {get_pin_path(stage_name)} was written. "
                f"Run `dvc repro` again: its first stage, {CHECK_STAGE}, rewrites the pins."
            )
