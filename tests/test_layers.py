"""The folders are layers: each imports only from those below it, and only by public names."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "etcstat"
SOURCES = sorted(PACKAGE.rglob("*.py"))
MAY_IMPORT = {
    "_base": set(),
    "pvalues": {"_base"},
    "_learned": {"_data", "_base"},
    "_guarantee": {"pvalues", "_learned", "_data", "_base"},
    "_data": {"_base"},
    "_propose": {"_guarantee", "_learned", "pvalues", "_data", "_base"},
    "_text": {"_propose", "_learned", "pvalues", "_data", "_guarantee", "_base"},
}
NAMED_TUPLE_METHODS = {"_asdict", "_fields", "_make", "_replace"}
each_source = pytest.mark.parametrize("path", SOURCES, ids=lambda p: str(p.relative_to(PACKAGE)))


def nodes_that_run(node):
    """All but those that only a type checker reads."""
    yield node
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from nodes_that_run(child)


def imports(path):
    """The parts of each dotted name that the module imports."""
    for node in nodes_that_run(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "relative imports would escape these tests"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


@each_source
def test_imports_point_down(path):
    layer = path.relative_to(PACKAGE).parts[0]
    for package, *inside in imports(path):
        if package == "etcstat" and layer in MAY_IMPORT:
            assert inside
            assert inside[0] in MAY_IMPORT[layer] | {layer}
        assert package != "numba" or layer == "_base"


@each_source
def test_no_module_reaches_for_anothers_underscore_names(path):
    for package, *inside in imports(path):
        assert package != "etcstat" or not inside[1:] or not inside[-1].startswith("_")

    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    own = {getattr(node, "attr", None) or getattr(node, "id", None) for node in stored}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[:2] != "__":
            # `_base` adapts Numba, tqdm and the interpreter, whose underscore names it may need.
            assert node.attr in own | NAMED_TUPLE_METHODS or path.parent.name == "_base"
