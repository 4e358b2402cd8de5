from pathlib import Path

import pytest

from shapewright.errors import ShapewrightError
from shapewright.runtime.cache import compute_digest
from shapewright.runtime.fingerprint import compute_fingerprint, hash_module_graph

SOURCES = {
    "script.py": "from typing import TYPE_CHECKING\nimport numpy\nfrom package import direct, lazy_name\n"
    "if TYPE_CHECKING:\n    import annotations_only\n",
    "annotations_only.py": "",
    "package/__init__.py": "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from .lazy import lazy_name\n",
    "package/page.html": "<p></p>",
    "package/direct.py": 'def scale(value):\n    """Double it."""\n    from . import nested\n    return 2 * value\n',
    "package/nested.py": "LIMIT = 0\n",
    "package/lazy.py": "lazy_name = 1\n",
    "package/unused.py": "",
}


@pytest.fixture(autouse=True)
def source_tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("package").mkdir()
    for name, source in SOURCES.items():
        Path(name).write_text(source)


def test_hash_module_graph_follows_runtime_imports_only():
    assert list(hash_module_graph("script")) == [
        "package",
        "package.direct",
        "package.lazy",
        "package.nested",
        "script",
    ]


@pytest.mark.parametrize(
    ("name", "old", "new", "should_change"),
    [
        ("package/direct.py", "Double it.", "Another docstring.", False),
        ("package/direct.py", '    """Double it."""\n', "    # a comment\n\n", False),
        ("package/direct.py", "2 * value", "(2*value)", False),
        ("package/direct.py", "2 * value", "2.0 * value", True),
        ("package/nested.py", "0", "None", True),
        ("package/nested.py", "0", "False", True),
        ("package/lazy.py", "1", "2", True),
        ("package/page.html", "<p>", "<p>text", True),
    ],
)
def test_compute_fingerprint_changes_with_code_only(name, old, new, should_change):
    earlier = compute_fingerprint("script")
    Path(name).write_text(SOURCES[name].replace(old, new))
    assert (compute_fingerprint("script") != earlier) == should_change


def test_compute_fingerprint_rejects_a_missing_module():
    Path("script.py").write_text("from shapewright.geometry.renamed import voxelize\n")
    with pytest.raises(ShapewrightError, match=r'"shapewright\.geometry\.renamed" does not exist'):
        compute_fingerprint("script")


def test_compute_digest_rejects_a_missing_path():
    with pytest.raises(FileNotFoundError):
        compute_digest(Path("absent.py"))
