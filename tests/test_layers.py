"""The folders are layers: each imports only from those below it, and only by public names."""

import ast
from graphlib import TopologicalSorter

import pytest

from etcstat._data.record import FIELDS
from tests.helpers import ROOT

PACKAGE = ROOT / "etcstat"
SOURCES = sorted(PACKAGE.rglob("*.py"))
TOP = "the modules at the top"
LAYERS = [
    ["_base"],
    ["pvalues", "_data"],
    ["_learned"],
    ["_guarantee"],
    ["_checks"],
    ["_files", "_propose"],
    ["_measure", "_recording"],
    ["_monitor", "_study"],
    ["_text"],
    [TOP],
    ["_deployment"],
    ["cli", "datasets"],
]
HEIGHT = {folder: height for height, folders in enumerate(LAYERS) for folder in folders}
NAMED_TUPLE_METHODS = {"_asdict", "_fields", "_make", "_replace"}
FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef
each_source = pytest.mark.parametrize("path", SOURCES, ids=lambda p: str(p.relative_to(PACKAGE)))


def imports(path):
    """The parts of each dotted name that a file imports, also in functions or only for types."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "relative imports would escape these tests"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def locate(parts):
    """The file that a dotted name of the package comes from, and the rest of the name."""
    for end in range(len(parts), 0, -1):
        stem = PACKAGE.parent.joinpath(*parts[:end])
        for path in stem.with_suffix(".py"), stem / "__init__.py":
            if path.exists():
                return path, parts[end:]


def own_imports(path):
    return [locate(parts) for parts in imports(path) if parts[0] == "etcstat"]


def folder_of(path):
    return TOP if path.parent == PACKAGE else path.relative_to(PACKAGE).parts[0]


@each_source
def test_imports_point_down(path):
    ours = folder_of(path)
    assert ours in HEIGHT
    if path.name != "__main__.py" and path != PACKAGE / "__init__.py":  # The two front doors.
        for source, _ in own_imports(path):
            assert folder_of(source) == ours or HEIGHT[folder_of(source)] < HEIGHT[ours]
    assert ours == "_base" or all(parts[0] != "numba" for parts in imports(path))


def test_no_files_import_each_other_in_a_circle():
    graph = {path: [source for source, _ in own_imports(path)] for path in SOURCES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(SOURCES)


@each_source
def test_no_module_reaches_for_anothers_underscore_names(path):
    for _, names in own_imports(path):
        assert not any(name[0] == "_" and name[:2] != "__" for name in names)

    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    own = {getattr(node, "attr", None) or getattr(node, "id", None) for node in stored}
    own |= {node.name for node in nodes if isinstance(node, FUNCTIONS)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[:2] != "__":
            # `_base` adapts Numba, tqdm and the interpreter, whose underscore names it may need.
            is_shared = node.attr in NAMED_TUPLE_METHODS or node.attr in FIELDS
            assert node.attr in own or is_shared or path.parent.name == "_base"


def test_the_tests_mirror_the_package():
    """`tests/data/test_names.py` is about `etcstat/_data/names.py`."""
    mirrored = {
        ROOT.joinpath("tests", *(part.strip("_") for part in source.parent.parts))
        / f"test_{source.stem.strip('_')}.py"
        for source in (path.relative_to(PACKAGE) for path in SOURCES)
    }
    quick = {path for path in ROOT.glob("tests/**/test_*.py") if path.parent.name != "slow"}
    others = {path.relative_to(ROOT / "tests").as_posix() for path in quick - mirrored}
    assert others == {"test_docs.py", "test_formats.py", "test_layers.py", "test_validation.py"}
