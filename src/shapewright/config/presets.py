"""Writing params.yaml: a preset's differences expanded to every key, and an older file completed in place."""

import io
import re
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from shapewright.config.base import Settings
from shapewright.config.migration import migrate_params
from shapewright.config.params import (
    Params,
    list_omitted_defaults,
    read_params,
    read_yaml_mapping,
    set_nested_value,
    validate_params,
)
from shapewright.errors import ShapewrightError

COMMENT_COLUMN = 30


def represent_null(representer: Any, _: None) -> Any:
    return representer.represent_scalar("tag:yaml.org,2002:null", "null")


def create_round_trip_yaml() -> YAML:
    """Return a parser and emitter that preserves comments and quotes."""
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 120, True
    yaml.indent(sequence=4, offset=2)
    yaml.representer.add_representer(type(None), represent_null)
    return yaml


def format_yaml(document: Any) -> str:
    stream = io.StringIO()
    create_round_trip_yaml().dump(document, stream)
    return stream.getvalue()


def find_preset(project_directory: Path, name: str) -> Path:
    presets = {file.stem: file for file in sorted(project_directory.glob("presets/*.yaml"))}
    if name not in presets:
        raise ShapewrightError(f'There is no preset "{name}". Choose from: {", ".join(presets)}.')
    return presets[name]


def load_preset(path: Path) -> Params:
    """Return the defaults with the preset's differences applied."""
    return validate_params(read_yaml_mapping(path), path)


def convert_to_node(value: Any) -> Any:
    """Convert a JSON value to a YAML node. Collections go on one line, except tables of tables."""
    if isinstance(value, list):
        node: Any = CommentedSeq(map(convert_to_node, value))
        node.fa.set_flow_style()
    elif isinstance(value, dict):
        node = CommentedMap({key: convert_to_node(item) for key, item in value.items()})
        if not any(isinstance(item, dict) for item in value.values()):
            node.fa.set_flow_style()
    elif isinstance(value, float):  # YAML 1.1 parsers, such as PyYAML, read 1e-06 as a string
        node = create_round_trip_yaml().load(re.sub(r"^(-?\d)e", r"\1.0e", repr(value)))
    else:
        node = value
    return node


def build_document(settings: Settings) -> CommentedMap:
    """Return every key of `settings`, commented with its description or its choices."""
    document, serialized = CommentedMap(), settings.model_dump(mode="json")
    for key, field in type(settings).model_fields.items():
        value = getattr(settings, key)
        document[key] = build_document(value) if isinstance(value, Settings) else convert_to_node(serialized[key])
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        if comment := field.description or (len(choices) > 1 and " | ".join(map(str, choices))):
            document.yaml_add_eol_comment(comment, key, COMMENT_COLUMN)
    return document


def expand_preset(path: Path) -> CommentedMap:
    document = build_document(load_preset(path))
    for key in list(document)[1:]:
        document.yaml_set_comment_before_after_key(key, before="\n")
    document.yaml_set_start_comment(f'Made from the preset "{path.stem}". docs/params.md explains every key.')
    return document


def render_params(path: Path) -> str:
    """Return a complete params.yaml for the preset at `path`."""
    return format_yaml(expand_preset(path))


def render_updated_params(path: Path) -> str | None:
    """Return the params.yaml at `path`, migrated and with every key, or None if it is already so.

    Values and comments are preserved.
    """
    params, document = read_params(path), read_yaml_mapping(path, create_round_trip_yaml())
    is_current = document.get("format_version") == params.format_version
    if "format_version" not in document:
        document = document or CommentedMap()
        document.insert(0, "format_version", 1)
    omitted = list(list_omitted_defaults(Params(), migrate_params(document, path)))
    for key_path, default in omitted:
        set_nested_value(document, key_path, convert_to_node(default))
    return None if is_current and not omitted else format_yaml(document)
