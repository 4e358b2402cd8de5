"""Temporary projects, driven through the commands that users run."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import httpx
from ruamel.yaml import YAML
from typer.testing import CliRunner

from shapewright.config.presets import render_params
from shapewright.pipeline import runner
from shapewright.pipeline.project import CONFIGURATION_FILES, read_managed_files, write_files
from shapewright.runtime.progress import NULL_MONITOR

ROOT = Path(__file__).parents[1]
GIT_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "Test"), ("EMAIL", "test@example.org"))
}
VALIDATION_STAGES = {"check_params", "forecast", "starts"}  # they rerun for most params, with constant outputs


@dataclass
class Project:
    root: Path
    api_url: str = ""  # of a running Prefect server
    variables: dict[str, str] = field(default_factory=dict)

    @classmethod
    def create(cls, root, api_url=""):
        """Return a project that is laid out like the checkout, with the smoke preset."""
        files = read_managed_files() | {Path(name): (ROOT / name).read_bytes() for name in CONFIGURATION_FILES}
        write_files(root, files | {Path("params.yaml"): render_params(ROOT / "presets/smoke.yaml").encode()})
        project = cls(root, api_url)
        project.run("git", "init", "--quiet")
        return project

    def copy(self, root):
        shutil.copytree(self.root, root, symlinks=True)
        return Project(root, self.api_url, dict(self.variables))

    @property
    def environment(self):
        """An entry of `variables` that is None removes the variable."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "GIT_"))}
        overrides = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "DVC_SITE_CACHE_DIR": str(self.root / ".cache/dvc-site"),
            "DO_NOT_TRACK": "1",
            "PYTHONDONTWRITEBYTECODE": None,
            "PREFECT_API_URL": self.api_url or None,
        }
        merged = inherited | GIT_IDENTITY | overrides | self.variables
        return {name: value for name, value in merged.items() if value is not None}

    def start(self, *command, output=subprocess.PIPE):
        streams = {"stdout": output, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.root, env=self.environment, start_new_session=True, **streams)

    def run(self, *command, should_fail=False):
        process = self.start(*command)
        output, _ = process.communicate()
        assert (process.returncode != 0) == should_fail, output
        return output

    def repro(self, *arguments):
        """Run `dvc repro`, and return the stages that ran, except the validation stages."""
        output = self.run("dvc", "repro", *arguments)
        assert "Traceback" not in output, output
        return list_executed_stages(output) - VALIDATION_STAGES

    @contextmanager
    def enter_directory(self):
        """Give this process the project's working directory and environment."""
        with chdir(self.root), patch.dict(os.environ, self.environment, clear=True):
            yield

    @contextmanager
    def open_repository(self):
        """Yield a DVC `Repo` in this process. YAML takes most of its time, so it caches parses and writes JSON."""
        from dvc.repo import Repo

        with (
            self.enter_directory(),
            patch("dvc.utils.serialize._yaml.parse_yaml", parse_yaml),
            patch("dvc.utils.strictyaml.parse_yaml", parse_yaml),
            patch("dvc.utils.serialize._yaml._dump", partial(json.dump, indent=1)),
            Repo() as repository,
        ):
            yield repository

    def repro_in_process(self, *targets):
        """Like `repro`, with DVC and the stages in this process and without Prefect, which is much faster."""
        executed_stages = set()

        def run_command(_, command, **options):
            name, *arguments = command.split()[3:]
            executed_stages.add("@".join([name, *arguments]))
            runner.run_stage(name, arguments, partial(import_module, f"stages.{name}"))

        def run_script(_, arguments, script, params):
            script.run(params, NULL_MONITOR, *arguments)

        with (
            self.open_repository() as repository,
            patch("dvc.stage.run._run", run_command),
            patch.object(runner, "run_script_as_flow", run_script),
        ):
            repository.reproduce(list(targets) or None)
        return executed_stages - VALIDATION_STAGES

    def list_stale_stages(self):
        """Return the stages whose own params, deps or outputs `dvc status` reports as changed."""
        with self.open_repository() as repository:
            return repository.status().keys() - VALIDATION_STAGES

    def commit(self, message):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "-m", message)

    @contextmanager
    def edit_params(self):
        yaml = YAML()
        params = yaml.load(self.root / "params.yaml")
        yield params
        yaml.dump(params, self.root / "params.yaml")

    def list_checkpoints(self):
        return list(self.root.glob(".cache/checkpoints/*.safetensors"))

    def read_json(self, name):
        return json.loads((self.root / name).read_bytes())


@cache
def convert_to_json(yaml_text):
    with suppress(ValueError):
        return json.dumps(json.loads(yaml_text))
    return json.dumps(YAML(typ="safe").load(yaml_text) or {})


def parse_yaml(text, *_, **__):
    return json.loads(convert_to_json(text))


def list_executed_stages(output):
    return set(re.findall(r"Running stage '([\w@-]+)'", output))


def invoke_command(*arguments):
    """Run a `shapewright` command in this process, and return its error message or its output."""
    from shapewright.cli.main import app

    result = CliRunner().invoke(app, list(map(str, arguments)))
    return str(result.exception or result.output)


def kill_process_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


def wait_until(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.1)


def start_training(project):
    """Return the `dvc repro` process once the autoencoder has a checkpoint."""
    process = project.start("dvc", "repro", "--single-item", "train_autoencoder")
    wait_until(project.list_checkpoints, process)
    return process


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def start_prefect_server(directory):
    """Yield the API URL and the process of a real Prefect server on a free loopback port."""
    port = find_free_port()
    api_url = f"http://127.0.0.1:{port}/api"
    shutil.copy(ROOT / "prefect.toml", directory)
    command = [sys.executable, "-m", "shapewright.pipeline.orchestration.server", str(port)]
    environment = Project(directory, api_url, {"PREFECT_SERVER_UI_ENABLED": "false"}).environment
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen(command, cwd=directory, env=environment, start_new_session=True, **streams)

    def is_healthy():
        with suppress(httpx.TransportError):
            return httpx.get(f"{api_url}/health", trust_env=False).is_success

    try:
        wait_until(is_healthy, server)
        yield api_url, server
    finally:
        if server.returncode is None:
            kill_process_group(server)
