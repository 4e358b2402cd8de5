"""Content digests and atomic writes."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def compute_digest(*parts: bytes | str | Path) -> str:
    """Return a hash of `parts`. A path stands for a file's bytes, or for a directory's names and bytes.

    A missing path raises FileNotFoundError. A broken link inside a directory counts by its name.
    The results for strings and bytes determine data splits and must never change.
    """
    total = hashlib.sha256()
    for part in parts:
        if not isinstance(part, Path):
            total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
        elif part.is_dir():
            entries: list[str | Path] = []
            for child in sorted(child for child in part.iterdir() if child.name != "__pycache__"):
                entries += [child.name, child] if child.exists() else [child.name]
            total.update(compute_digest(*entries).encode())
        else:
            with part.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:32]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
