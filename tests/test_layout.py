"""Imports point down the table in docs/development.md only."""

import ast
import re
from pathlib import Path

import jbias

ROOT = Path(__file__).parent.parent
LAYERS = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs" / "development.md").read_text(encoding="utf-8"), re.MULTILINE)


def upward(source, layer):
    """The layers above `layer` that the source imports, or reaches through a public name such as `jbias.certify`."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "relative imports would get past this test"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.Attribute):
            names.append(ast.unparse(node))
    seconds = {name.split(".")[1] for name in names if name.startswith("jbias.")}
    return {jbias._HOMES.get(name, name).split(".")[0] for name in seconds} & set(LAYERS[: LAYERS.index(layer)])


def test_imports_point_down():
    assert sorted(LAYERS) == sorted(path.parent.name for path in (ROOT / "jbias").glob("*/__init__.py"))
    files = [(layer, path) for layer in LAYERS for path in (ROOT / "jbias" / layer).rglob("*.py")]
    assert {path.name: found for layer, path in files if (found := upward(path.read_text("utf-8"), layer))} == {}


def test_the_check_sees_every_kind_of_import():
    source = "from jbias._proof.entry import x\nfrom jbias import plot\nimport jbias._core\ndef f(): jbias.train()"
    assert upward(source, "_losses") == {"_proof", "plot", "_training"}
