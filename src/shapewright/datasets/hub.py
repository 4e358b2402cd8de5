"""Download ShapeNetCore and Objaverse from Hugging Face, at pinned commits."""

import gzip
import json
import shutil
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path, PurePosixPath

import pandas as pd
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, RevisionNotFoundError

from shapewright.datasets.naming import SYNSET_NAMES
from shapewright.errors import ShapewrightError
from shapewright.runtime.cache import write_atomically
from shapewright.runtime.progress import Progress, track_progress

SHAPENET_REPOSITORY = "ShapeNet/ShapeNetCore"
OBJAVERSE_REPOSITORY = "allenai/objaverse"
CAP3D_REPOSITORY = "tiange/Cap3D"
CAP3D_TABLE_NAME = "Cap3D_automated_Objaverse_full.csv"


class HubClient:
    """Downloads dataset files with the Hugging Face client, which manages the token, the cache and retries.

    The first download from a repository records its commit in `revisions_path`, and all later ones use that commit.
    """

    def __init__(self, revisions_path: Path) -> None:
        self.revisions_path = revisions_path
        try:
            self.revisions = dict(json.loads(revisions_path.read_bytes())) if revisions_path.exists() else {}
        except (ValueError, TypeError) as error:
            raise ShapewrightError(
                f"{revisions_path} is corrupt. Restore it from git, or delete it to use the latest revisions."
            ) from error

    def download_file(self, repository: str, name: str) -> Path:
        """Return the path of the file in the client's cache."""
        try:
            path = Path(hf_hub_download(repository, name, repo_type="dataset", revision=self.revisions.get(repository)))
        except Exception as error:  # the client's HTTP and Xet backends share no other base class
            raise ShapewrightError(f"{repository} {self.describe_failure(error, repository, name)}.") from None
        if repository not in self.revisions:
            self.revisions[repository] = path.parts[-1 - len(PurePosixPath(name).parts)]  # snapshots/COMMIT/name
            with write_atomically(self.revisions_path) as temporary_path:
                temporary_path.write_text(json.dumps(self.revisions, indent=0, sort_keys=True) + "\n", encoding="utf-8")
        return path

    def describe_failure(self, error: Exception, repository: str, name: str) -> str:
        """The error's own message is omitted, because it may contain a signed URL."""
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        page_url = f"https://huggingface.co/datasets/{repository}"
        if status in (401, 403):
            return f"is gated. Request access at {page_url}, then run `hf auth login` or set HF_TOKEN"
        if isinstance(error, RevisionNotFoundError):
            revision = self.revisions.get(repository)
            return f"has no revision {revision}. Delete {self.revisions_path} to use the latest revision"
        if status == 404:
            return f"has no file {name}. See {page_url}"
        cause = f"HTTP status {status}" if status else getattr(error, "strerror", None) or type(error).__name__
        return (
            f"failed to transfer {name} ({cause}). Check the network and the free disk space, and run again: "
            "completed files are kept, and this file restarts from the beginning"
        )


def download_shapenet(client: HubClient, categories: Sequence[str], output_directory: Path, progress: Progress) -> None:
    """Download one ShapeNetCore v2 zip for each of `categories`, or for the papers' 13 classes if it is empty."""
    synset_by_name = {name: synset for synset, name in SYNSET_NAMES.items()}
    synsets = [synset_by_name.get(name, name) for name in categories or synset_by_name]
    if unknown := [synset for synset in synsets if not (len(synset) == 8 and synset.isdecimal())]:
        raise ShapewrightError(
            f'data.categories: ShapeNet has no category "{unknown[0]}". '
            f"Use one of {', '.join(synset_by_name)}, or a quoted synset id."
        )
    for synset in track_progress(synsets, len(synsets), "Downloading ShapeNet", progress):
        shutil.copyfile(client.download_file(SHAPENET_REPOSITORY, f"{synset}.zip"), output_directory / f"{synset}.zip")


def download_objaverse(
    client: HubClient, categories: Sequence[str], output_directory: Path, progress: Progress
) -> None:
    """Download the LVIS `categories`, and write their models' categories and Cap3D captions to captions.csv."""
    uids_by_category, paths_by_uid = (
        json.loads(gzip.decompress(client.download_file(OBJAVERSE_REPOSITORY, f"{name}.json.gz").read_bytes()))
        for name in ("lvis-annotations", "object-paths")
    )
    if unknown := [name for name in categories if name not in uids_by_category]:
        suggestions = ", ".join(get_close_matches(unknown[0], uids_by_category, 5, cutoff=0))
        raise ShapewrightError(f'data.categories: Objaverse has no category "{unknown[0]}". Closest: {suggestions}.')
    selected = {uid: category for category in categories for uid in uids_by_category[category] if uid in paths_by_uid}
    captions_path = client.download_file(CAP3D_REPOSITORY, CAP3D_TABLE_NAME)
    captions = pd.read_csv(captions_path, names=["id", "caption"], dtype=str, keep_default_na=False)
    table = pd.DataFrame(selected.items(), columns=["id", "category"]).merge(captions, how="left")
    table.to_csv(output_directory / "captions.csv", index=False, lineterminator="\n")
    for uid in track_progress(selected, len(selected), "Downloading Objaverse", progress):
        cached_path = client.download_file(OBJAVERSE_REPOSITORY, paths_by_uid[uid])
        shutil.copyfile(cached_path, output_directory / Path(f"{uid}.glb").name)
