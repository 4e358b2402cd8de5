"""Progress and preview artifacts in the Prefect UI. A thread publishes them, so a slow server delays no work."""

import base64
import contextvars
import io
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.artifacts import create_image_artifact, create_progress_artifact, update_progress_artifact
from prefect.client.schemas.actions import ArtifactUpdate

from shapewright.runtime.progress import Progress

PUBLISH_INTERVAL_SECONDS = 3.0
# Between these limits, the preview interval is half the time that the stage has run.
MIN_PREVIEW_INTERVAL_SECONDS, MAX_PREVIEW_INTERVAL_SECONDS = 15.0, 1800.0
MAX_PREVIEW_TIME_FRACTION = 0.02
PREVIEW_TRUNCATION = 2  # cells


def render_preview_url(examples: Sequence[tuple[str, Any]]) -> str:
    """Return a data URL with one image for each labeled field (1, n, n, n)."""
    from shapewright.geometry.grid import Tsdf
    from shapewright.networks.fields import denormalize_tsdf
    from shapewright.reporting.images import create_image_grid, render_shape

    images = []
    for _, field in examples:
        cell_size = 2 / field.shape[-1]
        values = denormalize_tsdf(field[None], PREVIEW_TRUNCATION * cell_size)[0].cpu().numpy()
        images.append(render_shape(Tsdf(values, PREVIEW_TRUNCATION * cell_size, cell_size)))
    stream = io.BytesIO()
    create_image_grid(images, len(images), [label for label, _ in examples]).save(stream, "WEBP", quality=70)
    return f"data:image/webp;base64,{base64.b64encode(stream.getvalue()).decode()}"


class ArtifactPublisher:
    """A training monitor that publishes to Prefect, and forwards all progress to `progress`."""

    def __init__(self, name: str, progress: Progress) -> None:
        self.key, self.progress = re.sub(r"[^a-z0-9]+", "-", name), progress
        self.first_reports: dict[str, tuple[float, int]] = {}  # time and count, by label
        self.latest_states: dict[str, tuple[float, str]] = {}  # percentage and description, by label
        self.published_states: dict[str, tuple[float, str]] = {}
        self.progress_ids: dict[str, UUID] = {}
        self.previews: deque[tuple[str, str]] = deque(maxlen=1)
        self.preview_id: UUID | None = None
        self.start_time = time.monotonic()
        self.next_preview_time = self.start_time + MIN_PREVIEW_INTERVAL_SECONDS
        self.finished = threading.Event()

    def __call__(self, label: str, done: int, total: int, message: str = "") -> None:
        self.progress(label, done, total, message)
        first_time, first_done = self.first_reports.setdefault(label, (time.monotonic(), done))
        status = f"{done} of {total}"
        if first_done < done < total:
            remaining_seconds = (time.monotonic() - first_time) / (done - first_done) * (total - done)
            status += f", {timedelta(seconds=round(remaining_seconds))} left"
        lines = filter(None, [label, status, *message.split(", ")])  # the UI truncates long lines
        self.latest_states[label] = 100 * done / max(total, 1), "\n\n".join(lines)

    def offer_preview(self, label: str, examples: Callable[[], Sequence[tuple[str, Any]]]) -> None:
        if time.monotonic() < self.next_preview_time:
            return
        import shapewright.reporting.images  # noqa: F401 (the import time must not count as rendering time)

        now = time.monotonic()
        with suppress(Exception):  # a failed preview must not stop training
            self.previews.append((label, render_preview_url(examples())))
        interval = min(max(MIN_PREVIEW_INTERVAL_SECONDS, (now - self.start_time) / 2), MAX_PREVIEW_INTERVAL_SECONDS)
        self.next_preview_time = now + max(interval, (time.monotonic() - now) / MAX_PREVIEW_TIME_FRACTION)

    def publish_changes(self) -> None:
        for label, state in self.latest_states.copy().items():
            percentage, description = state
            if label not in self.progress_ids:
                self.progress_ids[label] = create_progress_artifact(percentage, description=description)  # type: ignore[assignment]
            elif state != self.published_states[label]:
                update_progress_artifact(self.progress_ids[label], percentage, description)
            self.published_states[label] = state
        while self.previews:
            label, url = self.previews.pop()
            if self.preview_id is None:
                self.preview_id = create_image_artifact(url, f"{self.key}-preview", label)  # type: ignore[assignment]
            else:  # update it, since many images would hide the progress artifacts
                with get_client(sync_client=True) as client:
                    client.update_artifact(self.preview_id, ArtifactUpdate(data=url, description=label))

    def publish_until_finished(self) -> None:
        is_finished = False
        while not is_finished:
            is_finished = self.finished.wait(PUBLISH_INTERVAL_SECONDS)
            with suppress(Exception):
                self.publish_changes()


@contextmanager
def publish_artifacts(name: str, progress: Progress) -> Iterator[ArtifactPublisher]:
    publisher = ArtifactPublisher(name, progress)
    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=[publisher.publish_until_finished], daemon=True)
    thread.start()
    try:
        yield publisher
    finally:
        publisher.finished.set()
        thread.join(PUBLISH_INTERVAL_SECONDS)
