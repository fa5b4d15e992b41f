"""Imports run one way: each part uses only itself and the parts before it."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import autograd_lite as ag

ROOT = Path(__file__).parent.parent
LAYERS = [
    ["core"],
    ["ops"],
    ["random"],
    ["transforms"],
    ["compiler.policy"],
    ["compiler.program"],
    ["compiler.native"],
    ["compiler.tracing"],
    ["compiler.guards"],
    ["compiler.calling"],
    ["compiler"],
    ["advice", "checks", "drawing", "habits", "namespaces", "pickled_names"],
    ["testing", "numpy"],
    ["scipy"],
]


def layer_of(module):
    name = module.removeprefix("autograd_lite.") + "."
    found = [
        (len(part), level)
        for level, parts in enumerate(LAYERS)
        for part in parts
        if name.startswith(part + ".")
    ]
    assert found, f"{module} is in no layer"
    return max(found)[1]


def imports_of(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def test_the_engine_imports_downwards():
    upward = []
    for path in set(ROOT.glob("autograd_lite/**/*.py")) - {ROOT / "autograd_lite/__init__.py"}:
        own = layer_of(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for name in imports_of(path):
            if name.split(".")[0] == "nn" or (
                name.startswith("autograd_lite.") and layer_of(name) > own
            ):
                upward.append(f"{path.relative_to(ROOT)} imports {name}")
    assert upward == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("nn/**/*.py")), ids=lambda path: path.stem)
def test_nn_uses_only_public_names(path):
    imported = {name for name in imports_of(path) if name.startswith("autograd_lite.")}
    assert imported <= {f"autograd_lite.{name}" for name in ag.__all__}
    private = {"_array", "_node", "_grad", "_view", "_hold", "_read", "_is_plain", "_is_scalar"}
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Attribute):
            owner = getattr(node.value, "id", None)
            assert owner != "ag" or node.attr in (*ag.__all__, "__version__")
            assert owner == "self" or node.attr not in private


def test_importing_loads_nothing_heavy():
    heavy = {"scipy", "llvmlite", "sklearn", "pandas", "matplotlib", "safetensors"}
    heavy.add("autograd_lite.compiler.guards")
    script = f"import sys, autograd_lite, nn; assert not {heavy} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
