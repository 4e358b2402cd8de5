"""Migrations of params.yaml. A new key with a default needs none; a renamed key or a changed meaning does."""

from pathlib import Path

from shapewright.runtime.migration import Metadata, Migrations, migrate_metadata

PARAMS_VERSION = 2


def write_version_1_defaults(values: Metadata) -> None:
    """These keys were optional in version 1, with other defaults."""
    if isinstance(voxelize := values.get("voxelize"), dict):
        voxelize.setdefault("truncation", 3.0)
    if isinstance(evaluate := values.get("evaluate"), dict) and isinstance(sets := evaluate.get("sets"), dict):
        sets.setdefault("emd_points", None)
        sets.setdefault("draws", 3)


PARAMS_MIGRATIONS: Migrations = {1: write_version_1_defaults}


def migrate_params(values: Metadata, path: Path) -> Metadata:
    """Bring `values`, which were read from `path`, to the current version in place. Version 1 had no version key."""
    values.setdefault("format_version", 1)
    return migrate_metadata(path, values, PARAMS_VERSION, PARAMS_MIGRATIONS)
