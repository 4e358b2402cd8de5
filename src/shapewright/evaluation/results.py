"""Serialization of scores: plain values for `dvc metrics diff`, and full records with confidence intervals."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shapewright.metrics.intervals import Estimate


def serialize_scores(scores: Mapping[str, Estimate | None]) -> dict[str, Any]:
    """Return each score as a dict of `value`, `low` and `high`, or None."""
    return {name: score and score.as_dict() for name, score in scores.items()}


def extract_values(scores: Mapping[str, Estimate | None]) -> dict[str, float | None]:
    """Return each score without its interval. A missing or non-finite score is None."""
    return {name: None if score is None else score.as_dict()["value"] for name, score in scores.items()}


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write `content` with floats rounded to four significant digits, so that diffs omit numerical noise."""
    rounded = json.loads(json.dumps(content, allow_nan=False), parse_float=lambda text: float(f"{float(text):.4g}"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(rounded, indent=1) + "\n", encoding="utf-8")
