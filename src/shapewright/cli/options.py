"""Options and `--json` output that several commands share."""

import inspect
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from shapewright.config.choices import Format
from shapewright.runtime.console import report_compilation

OutOption = Annotated[Path, typer.Option("--out", "-o", help="Directory for the meshes, a preview and a JSON record.")]
ModelOption = Annotated[
    str | None,
    typer.Option(help="A model directory, a Hugging Face repository or starter. Default: the project's, else starter."),
]
DeviceOption = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 or mps. Default: a GPU if available.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
CountOption = Annotated[int, typer.Option("-n", min=1, help="Number of shapes.")]
SeedOption = Annotated[int, typer.Option(min=0, help="Random seed.")]
ResolutionOption = Annotated[int, typer.Option(help="Grid resolution of the result: 64 or 128.")]
StepsOption = Annotated[int | None, typer.Option(help="Sampling steps. Default: the model's.")]
GuidanceOption = Annotated[float | None, typer.Option(help="Classifier-free guidance scale. Default: the model's.")]
SizeOption = Annotated[
    float | None, typer.Option(help="Scale the longest side to this many millimeters, and place it on the ground.")
]
FacesOption = Annotated[
    int | None, typer.Option(min=100, help="Simplify to at most this many faces. The mesh stays watertight.")
]
PrepareOption = Annotated[
    bool, typer.Option(help="For STL and 3MF: flatten the feet and thicken thin walls. Kept geometry is not altered.")
]
MinWallOption = Annotated[
    float | None, typer.Option(help="For STL and 3MF: thicken walls and struts to this many millimeters. Default: 0.8.")
]
RetryOption = Annotated[bool, typer.Option(help="Sample a disconnected or barely connected shape again.")]
InputFormatOption = Annotated[
    Format | None, typer.Option("--format", case_sensitive=False, help="Default: the input's, else glb.")
]
PlaceOption = Annotated[
    str,
    typer.Option(
        help="auto: predict the input's position in the complete shape. whole: the input has the complete shape's "
        "bounding box. Or that bounding box as x0,y0,z0,x1,y1,z1, in the input's coordinates."
    ),
]
UpOption = Annotated[
    str | None,
    typer.Option(help="The input's up axis, such as z or -y, or x,y,z. Default: the file's, else y."),
]
UnitsOption = Annotated[
    str | None,
    typer.Option(help="The input's unit, for conversion to another format: mm, cm, m, inch or foot. Default: its own."),
]
FrontOption = Annotated[str | None, typer.Option(help="The input's front axis. Default: z, or -y when z is up.")]


@dataclass(frozen=True)
class SamplingOptions:
    n: CountOption = 4
    seed: SeedOption = 0
    steps: StepsOption = None
    guidance: GuidanceOption = None
    retry: RetryOption = True


@dataclass(frozen=True)
class MeshOptions:
    """The field names are those of `OutputWriter`."""

    size_mm: SizeOption = None
    max_faces: FacesOption = None
    prepare: PrepareOption = True
    min_wall_mm: MinWallOption = None


@dataclass(frozen=True)
class InputOptions:
    resolution: ResolutionOption = 64
    up: UpOption = None
    front: FrontOption = None
    file_format: InputFormatOption = None
    units: UnitsOption = None


@dataclass(frozen=True)
class ModelOptions:
    model: ModelOption = None
    device: DeviceOption = None
    as_json: JsonOption = False


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each keyword-only parameter of `command` whose type is a dataclass by one option per field."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            group_parameters = inspect.signature(groups[name]).parameters.values()
            parameters += [member.replace(kind=member.KEYWORD_ONLY) for member in group_parameters]
        else:
            parameters.append(parameter)

    @wraps(command)
    def run_command(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


@contextmanager
def collect_report(as_json: bool) -> Iterator[dict[str, Any]]:
    """Yield a dict. With `as_json`, redirect messages to standard error and print the dict on standard output.

    Warnings are printed without their source location.
    """
    report: dict[str, Any] = {}
    with redirect_stdout(sys.stderr if as_json else sys.stdout), report_compilation(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
        yield report
    if as_json:
        print(json.dumps(report, indent=2))
