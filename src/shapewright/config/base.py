"""The base class of all settings, shared field types, and validation messages."""

import json
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from shapewright.errors import ShapewrightError


def reject_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be an integer, got {str(value).lower()}")
    return value


def reject_duplicates(values: tuple[object, ...]) -> tuple[object, ...]:
    if len(set(values)) < len(values):
        raise ValueError(f"must not contain duplicates, got {list(values)}")
    return values


def validate_name(name: str) -> str:
    """Names become file names and DVC stage names."""
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise ValueError("a name must be a lowercase letter followed by up to 39 lowercase letters, digits, - or _")
    return name


Distinct = AfterValidator(reject_duplicates)
Name = Annotated[str, AfterValidator(validate_name)]
Integer = Annotated[int, BeforeValidator(reject_bool)]
PositiveInt = Annotated[Integer, Field(gt=0)]
NonNegativeInt = Annotated[Integer, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    """An immutable group of settings that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def format_validation_error(error: ValidationError, values: Mapping[str, Any] | None = None) -> str:
    """Return one line for each invalid key or value, under its dotted name.

    For an unknown key, a similar one is suggested from the missing keys or from its siblings in `values`.
    """
    problems = error.errors()
    missing = [problem["loc"] for problem in problems if problem["type"] == "missing"]
    lines = []
    for problem in problems:
        *section, key = problem["loc"] or ("",)
        if problem["type"] == "extra_forbidden":
            siblings: Any = values or {}
            for name in section:
                siblings = siblings.get(name, siblings)  # the tag of a union is in `loc`, but is not a key
            candidates = {*siblings, *(location[-1] for location in missing if list(location[:-1]) == section)} - {key}
            matches = get_close_matches(str(key), sorted(map(str, candidates)), n=1)
            reason = "unknown key" + (f'; did you mean "{matches[0]}"?' if matches else "")
        elif problem["type"] == "missing":
            reason = "this key is missing"
        elif problem["type"].startswith("url_"):  # the value is not quoted, since it may contain a token
            reason = problem["msg"]
        elif problem["type"] == "value_error":
            reason = str(problem["ctx"]["error"])
        else:
            reason = f"{problem['msg']}, got {problem['input']!r}"
        lines.append(f"{'.'.join(str(part) for part in problem['loc'] if part != '[key]')}: {reason}".lstrip(": "))
    return "\n".join(lines)


def list_differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> Iterator[str]:
    for key in stored:
        if isinstance(stored[key], dict) and isinstance(current.get(key), dict):
            yield from (f"{key}.{difference}" for difference in list_differences(stored[key], current[key]))
        elif stored[key] != current.get(key):
            yield f"{key} is {json.dumps(stored[key])} there and {json.dumps(current.get(key))} here"


def check_settings_match(source: str, stored: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """Raise an error that lists each setting of `source` that differs from the params."""
    if differences := sorted(list_differences(stored, current)):
        raise ShapewrightError(f"{source} does not match the params: {'; '.join(differences)}. Make them equal.")
