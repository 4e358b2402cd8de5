"""Hashes of modules and their transitive first-party imports. Comments, docstrings and formatting do not count."""

import ast
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

from shapewright.errors import ShapewrightError
from shapewright.runtime.cache import compute_digest

LIBRARY_NAME = "shapewright"
LIBRARY_DIRECTORY = Path(__file__).parents[1]
ASSET_SUFFIXES = (".css", ".html", ".js")  # files beside an `__init__.py` that count as part of its package


class Import(NamedTuple):
    module: str
    name: str | None  # None for `import module`
    is_type_only: bool  # under `if TYPE_CHECKING`


class ParsedSource(NamedTuple):
    digest: str
    imports: tuple[Import, ...]


def serialize_syntax(node: object) -> str:
    """Return the syntax tree as text, without docstrings. Unlike `ast.dump`, it omits empty fields in every Python."""
    if isinstance(node, list):
        return f"[{','.join(serialize_syntax(item) for item in node if not is_docstring(item))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = (f"{name}={serialize_syntax(value)}" for name, value in ast.iter_fields(node) if value not in (None, []))
    return f"{type(node).__name__}({','.join(fields)})"


def is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def list_imports(node: ast.AST, package: str, is_type_only: bool = False) -> Iterator[Import]:
    """Yield the import statements at any depth, so those inside functions too."""
    if isinstance(node, ast.Import):
        yield from (Import(alias.name, None, is_type_only) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from (Import(module, alias.name, is_type_only) for alias in node.names)
    elif not isinstance(node, ast.expr):
        guarded = node.body if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING") else []
        for child in ast.iter_child_nodes(node):
            yield from list_imports(child, package, is_type_only or child in guarded)


@cache
def parse_source(source: bytes, module: str, is_package: bool) -> ParsedSource:
    tree = ast.parse(source, module)
    package = module if is_package else module.rpartition(".")[0]
    return ParsedSource(compute_digest(serialize_syntax(tree)), tuple(list_imports(tree, package)))


def is_library_module(module: str) -> bool:
    return module.partition(".")[0] == LIBRARY_NAME


def find_source_file(module: str) -> Path | None:
    """Look in the library, or for other top-level names in the working directory. Nothing is imported."""
    parts = module.split(".")
    path = LIBRARY_DIRECTORY.joinpath(*parts[1:]) if is_library_module(module) else Path(*parts)
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)


def hash_module_graph(*modules: str) -> dict[str, str]:
    """Return the digest of each of `modules`, their parent packages and all first-party modules that they import.

    Imports under `if TYPE_CHECKING` count only in a package from which a name is imported, since there they declare
    the package's lazy exports.
    """
    digests: dict[str, str] = {}
    visited: set[tuple[str, bool]] = set()

    def visit_module(module: str, uses_exports: bool) -> None:
        if (module, uses_exports) in visited:
            return
        visited.add((module, uses_exports))
        if (file := find_source_file(module)) is None:
            raise ShapewrightError(f'Cannot compute a code fingerprint: module "{module}" does not exist.')
        is_package = file.name == "__init__.py"
        parsed = parse_source(file.read_bytes(), module, is_package)
        assets = [path for path in sorted(file.parent.iterdir()) if path.suffix in ASSET_SUFFIXES] if is_package else []
        digests[module] = compute_digest(parsed.digest, *(path.read_text(encoding="utf-8") for path in assets))
        if (parent := module.rpartition(".")[0]) and find_source_file(parent):
            visit_module(parent, uses_exports=False)
        for imported, name, is_type_only in parsed.imports:
            is_project_import = not is_library_module(module) and find_source_file(imported)
            if not (is_library_module(imported) or is_project_import):
                continue
            if not is_type_only or (is_package and uses_exports):
                submodule = f"{imported}.{name}"
                visit_module(submodule if name and find_source_file(submodule) else imported, uses_exports=True)

    for module in modules:
        visit_module(module, uses_exports=True)
    return dict(sorted(digests.items()))


def compute_fingerprint(*modules: str) -> str:
    """Return one digest for all the code that `modules` can run."""
    return compute_digest(*(f"{module}:{value}" for module, value in hash_module_graph(*modules).items()))
