"""Upgrading the metadata of a versioned format: models, stores and params."""

from collections.abc import Callable, Mapping
from typing import Any

from shapewright.errors import ShapewrightError

Metadata = dict[str, Any]
Migrations = Mapping[int, Callable[[Metadata], None]]  # the entry for version n edits metadata in place to suit n + 1


def migrate_metadata(source: object, metadata: Metadata, version: int, migrations: Migrations) -> Metadata:
    """Bring `metadata` from its `format_version` to `version`, in place, and return it. `source` names it in errors."""
    while (stored_version := metadata.get("format_version")) != version:
        if not isinstance(stored_version, int) or stored_version not in migrations:
            raise ShapewrightError(
                f"{source} has format version {stored_version}, and this Shapewright reads versions up to {version}. "
                "Upgrade Shapewright to open it."
            )
        migrations[stored_version](metadata)
        metadata["format_version"] = stored_version + 1
    return metadata
