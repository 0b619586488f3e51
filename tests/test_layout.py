"""The package's own rules: imports run one way, and importing it is light and changes nothing."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import jaxlin

LAYERS = [
    {"sklearn", "plot"},
    {"pipeline", "model_selection", "inference", "streaming", "_workflow"},
    {"logistic", "softmax", "pca", "ica", "pls", "plsda", "standardize", "one_hot", "impute"},
    {"metrics", "information", "labels"},
    {"_solvers"},
    {"_numerics"},
    {"_core"},
]
DEPTH = {module: depth for depth, layer in enumerate(LAYERS) for module in layer}
ROOT = Path(jaxlin.__file__).parent
SOURCES = {
    path.relative_to(ROOT): ast.parse(path.read_text(encoding="utf-8"))
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"
}


def imports(tree):
    """The dotted name of everything that a module imports from the package, and the name that it gets there."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxlin"):
            yield from (([*node.module.split(".")[1:], alias.name], alias.asname or alias.name) for alias in node.names)


def test_imports_run_one_way():
    for path, tree in SOURCES.items():
        for name, _ in imports(tree):
            assert DEPTH[name[0]] >= DEPTH[path.parts[0].removesuffix(".py")], f"{path} imports {name}"


def test_no_module_reaches_into_the_private_names_of_another():
    for path, tree in SOURCES.items():
        for name, _ in imports(tree):
            is_sibling = len(path.parts) > 1 and name[0] == path.parts[0]  # A package's own files may share modules.
            assert not any(part.startswith("_") for part in name[1 + is_sibling :]), f"{path} imports {name}"
        imported = {alias for _, alias in imports(tree)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in imported:
                assert not node.attr.startswith("_") or node.attr in ("_make", "_fields"), f"{path} uses {node.attr}"


def test_importing_is_light_and_changes_no_setting():
    code = (
        "import sys, jax; before = dict(jax.config.values); from jaxlin import *; assert before == jax.config.values;"
        "print(sorted({'sklearn', 'matplotlib', 'pandas', 'optax', 'scipy', 'narwhals', 'tqdm'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_every_public_function_has_a_docstring():
    for module in filter(inspect.ismodule, (getattr(jaxlin, name) for name in jaxlin.__all__)):
        functions = inspect.getmembers(module, inspect.isfunction)
        assert all(function.__doc__ for name, function in functions if not name.startswith("_")), module
