"""Generate the built-in dataset, or download a public dataset or data.urls. Local files are not copied."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.downloads import fetch_source
from shapewright.pipeline import paths
from shapewright.runtime.progress import Progress

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: Progress) -> None:
    fetch_source(params.data, paths.SOURCE, paths.CACHE / "downloads", paths.DATASET_REVISIONS, progress)
