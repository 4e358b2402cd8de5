"""Check the GPU code paths against the CPU, then time training steps and sampling.

The networks have random weights and read synthetic shapes. "default" is what a short run uses on the device: on CUDA,
bfloat16 and CUDA graphs. "eager" is the same without graphs, and "float32" is eager in float32. SHAPEWRIGHT_DEVICE
selects the device. On a CPU the same code runs at small sizes. The exit status is 1 if anything fails.
"""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.gpu.runner import run_tasks
from benchmarks.gpu.tasks import list_tasks
from benchmarks.gpu.workloads import write_synthetic_store
from shapewright.runtime.devices import select_compute_dtype, select_device


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--paper", action="store_true", help="add the networks of the paper presets")
    parser.add_argument("--compile", action="store_true", help="add torch.compile, which compiles for each task")
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="run the tasks whose names match")
    options = parser.parse_args(arguments)
    device, start_time = select_device(), time.perf_counter()
    with tempfile.TemporaryDirectory() as directory:
        store_path = Path(directory) / "grids.zarr"
        all_tasks = list_tasks(device, store_path, options.paper, options.compile)
        tasks = {name: task for name, task in all_tasks if options.only.search(name)}
        if not tasks:
            parser.error(f'--only "{options.only.pattern}" matches no task. Try "gradients", "sampling" or "time".')
        device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
        print(f"{device_name}, torch {torch.__version__}, default precision {select_compute_dtype(device)}", flush=True)
        write_synthetic_store(store_path)
        failed_names = run_tasks(tasks)
    print(f"{len(failed_names)} of {len(tasks)} tasks failed, in {time.perf_counter() - start_time:.0f} s.")
    for name in failed_names:
        print(f"FAIL {name}")
    return int(bool(failed_names))


if __name__ == "__main__":
    sys.exit(main())
