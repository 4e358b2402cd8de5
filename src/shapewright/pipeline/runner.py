"""Dispatching a stage: as placeholders if it is disabled, directly, on several processes, or as a Prefect flow."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from types import ModuleType

from shapewright.config.params import Params, read_params
from shapewright.pipeline import paths
from shapewright.pipeline.definition import is_enabled, list_outputs, write_placeholder_outputs
from shapewright.pipeline.output_guard import record_outputs
from shapewright.pipeline.resume import remove_finished_checkpoints
from shapewright.runtime.progress import NULL_MONITOR

VALIDATION_STAGES = "check_params", "inputs", "origins", "starts", "forecast"  # too short to be worth a flow run
CLUSTER_STAGES = "voxelize", "evaluate", "evaluate_cascade"
ACCELERATE_VARIABLE = "SHAPEWRIGHT_ACCELERATE"
LAUNCHED_VARIABLE = "SHAPEWRIGHT_LAUNCHED"


def should_launch(stage_name: str) -> bool:
    is_training = stage_name.startswith("train_") or stage_name == "ablate"
    return is_training and bool(os.environ.get(ACCELERATE_VARIABLE)) and LAUNCHED_VARIABLE not in os.environ


def launch_processes(stage_name: str, arguments: Sequence[str]) -> int:
    """Run the stage again through `accelerate launch`, and return its exit code."""
    options = shlex.split(os.environ[ACCELERATE_VARIABLE])
    command = [sys.executable, "-m", "accelerate.commands.launch", "--quiet", *options, "-m", "flows", stage_name]
    launcher = subprocess.Popen([*command, *arguments], env=os.environ | {LAUNCHED_VARIABLE: "1"})
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the launcher too
    signal.signal(signal.SIGTERM, lambda number, _: launcher.send_signal(number))
    return launcher.wait()


def is_local_main_process() -> bool:
    """Return whether this process reports and writes for its machine. This joins the process group, if any."""
    if LAUNCHED_VARIABLE not in os.environ:
        return True
    from shapewright.training.distributed import join_process_group

    return join_process_group().is_local_main


def run_script_as_flow(stage_name: str, arguments: Sequence[str], script: ModuleType, params: Params) -> None:
    from shapewright.pipeline.orchestration.dask_cluster import connect_dask_cluster
    from shapewright.pipeline.orchestration.flow import run_as_flow

    title = "@".join([stage_name, *arguments])
    remove_finished_checkpoints(title)
    with connect_dask_cluster() if stage_name in CLUSTER_STAGES else nullcontext():
        run_as_flow(title, script.__doc__, lambda monitor: script.run(params, monitor, *arguments))


def run_stage(stage_name: str, arguments: Sequence[str], import_script: Callable[[], ModuleType]) -> None:
    """`arguments` holds the entry of a `foreach`, if any. A disabled stage does not import its script."""
    params = read_params(paths.PARAMS)
    is_launched = LAUNCHED_VARIABLE in os.environ  # then the launching process records the outputs
    with nullcontext() if is_launched else record_outputs(list_outputs(stage_name, *arguments)):
        if not is_enabled(stage_name, params):
            write_placeholder_outputs(stage_name, "switched-off", *arguments)
        elif should_launch(stage_name):
            sys.exit(launch_processes(stage_name, arguments))
        elif stage_name in VALIDATION_STAGES:
            import_script().run(params, *arguments)
        elif is_local_main_process():
            run_script_as_flow(stage_name, arguments, import_script(), params)
        else:
            import_script().run(params, NULL_MONITOR, *arguments)
