"""The callbacks through which the library reports progress."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Progress(Protocol):
    def __call__(self, label: str, done: int, total: int, message: str = "", /) -> None:
        """Report that `done` of `total` equal units of the task `label` are finished."""


def ignore_progress(label: str, done: int, total: int, message: str = "") -> None:
    """Report nothing."""


class TrainingMonitor(Progress, Protocol):
    def offer_preview(self, label: str, examples: Callable[[], Sequence[tuple[str, Any]]], /) -> None:
        """Offer labeled fields, as tensors (1, n, n, n). They are computed only if the monitor calls `examples`."""


@dataclass(frozen=True)
class ProgressOnlyMonitor:
    """Forwards progress and ignores previews."""

    progress: Progress = ignore_progress

    def __call__(self, label: str, done: int, total: int, message: str = "") -> None:
        self.progress(label, done, total, message)

    def offer_preview(self, label: str, examples: object) -> None:
        pass


NULL_MONITOR = ProgressOnlyMonitor()


def track_progress(items: Iterable[T], total: int, label: str, progress: Progress) -> Iterator[T]:
    """Yield `items`, and report each one after the caller has processed it."""
    progress(label, 0, total)
    for done, item in enumerate(items, 1):
        yield item
        progress(label, done, total)
