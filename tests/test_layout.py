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
    {"metrics", "information", "labels", "_folds"},
    {
        "_glm",
        "_numerics",
        "_solvers",
        "_covariation",
        "_pls_folds",
        "_moments",
        "_rows",
        "_loop",
        "_lanes",
        "_linalg",
        "_lbfgs",
        "_implicit",
    },
    {"_core", "_convert", "_inputs", "_status", "_errors", "_compile", "_haste", "_saving", "_padding", "_types"},
]
DEPTH = {module: depth for depth, layer in enumerate(LAYERS) for module in layer}


def test_imports_run_one_way():
    root = Path(jaxlin.__file__).parent
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own = DEPTH[path.relative_to(root).parts[0].removesuffix(".py")]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxlin"):
                for module in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert DEPTH[module] >= own, f"{path} imports {module}"


def test_importing_is_light_and_changes_no_setting():
    code = (
        "import sys, jax; before = dict(jax.config.values); import jaxlin; assert before == jax.config.values;"
        "print(sorted({'sklearn', 'matplotlib', 'pandas', 'optax'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_every_public_function_has_a_docstring():
    for module in filter(inspect.ismodule, (getattr(jaxlin, name) for name in jaxlin.__all__)):
        functions = inspect.getmembers(module, inspect.isfunction)
        assert all(function.__doc__ for name, function in functions if not name.startswith("_")), module
