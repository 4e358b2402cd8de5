"""Run one script of `stages/` as a Prefect flow: `python -m flows STAGE [ITEM]`."""

import signal
import sys
from importlib import import_module

from shapewright.errors import ShapewrightError
from shapewright.pipeline.pins import check_pin
from shapewright.pipeline.project import check_project_version
from shapewright.pipeline.runner import run_stage
from shapewright.runtime.process import configure_process, explain_interruptions, stop_with_parent


def main(stage_name: str, *arguments: str) -> None:
    configure_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stop_with_parent()
    try:
        with explain_interruptions():
            check_project_version()
            check_pin(stage_name)
            run_stage(stage_name, arguments, lambda: import_module(f"stages.{stage_name}"))
    except ShapewrightError as error:
        sys.exit(f"\n{error}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
