"""Runs each `sh` and `python` block of the README and the docs, in a project in which `smoke` replaces `quick`.

Blocks with no language need a cluster, a remote or an install, and have tests of their own.
"""

import re
import shlex
import shutil
import sys
import textwrap
from itertools import groupby

import numpy as np
import pandas as pd
import pytest
import trimesh
from typer.testing import CliRunner

from shapewright.cli.main import app
from shapewright.datasets.furniture.catalogue import generate_furniture
from shapewright.geometry.clouds import sample_surface
from shapewright.geometry.regions import clip_mesh
from tests.projects import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LIBRARY_COMMAND = re.compile(r"shapewright (generate|complete|edit|upsample|voxelize|evaluate) ")
SUBSTITUTIONS = {
    r"(shapewright init \S+)": r"\1 --preset smoke",
    r"(cd \S+(?: && |\n)shapewright run)": r"\1 download",  # test_own_data.py runs such a project to its end
    r"(?m)^make test.*": "",  # it is already running
    r"\bmake (install|repro)": r"make \1 UV=/usr/bin/true RUN=",  # reuse the environment that `make install` made
}
PYTHON_PRELUDE = """
    import numpy as np, pandas as pd, shapewright
    points, tsdf = np.loadtxt("scan.xyz"), shapewright.mesh_to_tsdf("chair.obj")
    mentions = pd.read_csv("data/source/mentions.csv")
    occupancies, prompts = [tsdf.occupancy], [mentions["caption"][0]]
    a, b, samples, val, train = np.random.default_rng(0).random((5, 6, 2048, 3))
    samples, val, train = list(samples), list(val), list(train)
    sample_categories = val_categories = train_categories = ["chair"] * 6
"""


def list_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def write_inputs(root):
    """Write the files that the pages refer to."""
    furniture = list(generate_furniture(36, seed=5))
    for index, item in enumerate(furniture):
        mesh = trimesh.Trimesh(item.vertices, item.faces, process=False)
        for directory in ("my-meshes", "scans", *("samples", "val", "train")[index % 9 :][:1]):
            (root / directory).mkdir(exist_ok=True)
            mesh.export(root / directory / f"{item.id}.stl")
    captions = pd.DataFrame([(item.id, f"a {item.category.name}") for item in furniture], columns=["id", "caption"])
    captions.to_csv(root / "captions.csv", index=False)
    captions.to_excel(root / "scans.xlsx", index=False)
    chair = trimesh.Trimesh(furniture[0].vertices, furniture[0].faces, process=False)
    for name in ("chair.obj", "chair.glb", "chair.stl", "coarse.stl", "extra.stl"):
        chair.export(root / name)
    clip_mesh(chair, np.array([[0, -1, 0, 0.3]])).export(root / "legs.obj")
    np.savetxt(root / "scan.xyz", points := sample_surface(chair, 2000, 0))
    trimesh.PointCloud(points).export(root / "scan.ply")


def run_shell_block(project, script):
    """Commands that only read and write meshes run in this process, which saves importing torch for each."""
    for uses_library, lines in groupby(script.splitlines(), lambda line: bool(LIBRARY_COMMAND.match(line))):
        if not uses_library:
            assert "Traceback" not in project.run("bash", "-ec", "\n".join(lines))
            continue
        for line in lines:
            with project.enter_directory():
                result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if list_code_blocks(p, "(?:sh|python)")], ids=lambda page: page.name)
def test_code_blocks_of_a_page_run(project, page):
    shutil.copy(ROOT / "Makefile", project.root)
    (project.root / ".venv").symlink_to(sys.prefix)
    write_inputs(project.root)
    for script in list_code_blocks(page, "sh"):
        for pattern, replacement in SUBSTITUTIONS.items():
            script = re.sub(pattern, replacement, script)
        run_shell_block(project, script)
    if scripts := list_code_blocks(page, "python"):
        with project.enter_directory():
            exec("\n".join([textwrap.dedent(PYTHON_PRELUDE), *scripts]), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_of_a_page_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]|[³²]", "", text.lower()).replace(" ", "-") for text in headings], path
