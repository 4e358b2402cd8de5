"""Time the studio in Chromium, from submitting a prompt until a screenshot shows the new shape.

python -m benchmarks.studio
"""

import io
import shutil
import subprocess
import time

import numpy as np
import typer
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from benchmarks.timing import print_header, print_row

PROMPTS = "an armchair", "a tall bookcase", "a round table", "a floor lamp", "a bunk bed", "a sofa"
TIMEOUT_SECONDS = 60


def capture_shape_mask(page: Page) -> np.ndarray:
    """Return the pixels in the right half of the page that have the mesh's base color (more red than blue)."""
    pixels = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)
    return (pixels[..., 0] - pixels[..., 2] > 15)[:, pixels.shape[1] // 2 :]


def time_prompt(page: Page, prompt: str) -> float:
    previous_mask = capture_shape_mask(page)
    page.get_by_label("Prompt").fill(prompt)
    start = time.perf_counter()
    page.keyboard.press("Enter")
    while (mask := capture_shape_mask(page)).mean() < 0.005 or (mask != previous_mask).mean() < 0.005:
        if time.perf_counter() - start > TIMEOUT_SECONDS:
            raise TimeoutError(f'No new shape appeared for prompt "{prompt}" within {TIMEOUT_SECONDS} s.')
        page.wait_for_timeout(100)
    return time.perf_counter() - start


def main() -> None:
    start = time.perf_counter()
    with subprocess.Popen(["shapewright", "studio", "--no-browser"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(word for line in server.stdout or () for word in line.split() if word.startswith("http"))
            print(f"Ready after {time.perf_counter() - start:.1f} s")
            with sync_playwright() as playwright:
                options = ["--enable-unsafe-swiftshader"]
                page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=options).new_page()
                page.goto(url)
                print_header("Resolution", "First prompt, s", "Later prompts: median, s", "Max, s")
                for resolution in ("64", "128"):
                    page.get_by_label(resolution, exact=True).check()
                    first_duration, *warm_durations = (time_prompt(page, prompt) for prompt in PROMPTS)
                    print_row(resolution, first_duration, float(np.median(warm_durations)), max(warm_durations))
        finally:
            server.terminate()


if __name__ == "__main__":
    typer.run(main)
