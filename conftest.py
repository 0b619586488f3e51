import os

import jax
import numpy as np
import pytest

# The suite is nearly all compilation. This skips LLVM's optimisation passes, and a third of the time.
jax.config.update("jax_disable_most_optimizations", not os.environ.get("TEST_OPTIMISED"))


@pytest.fixture(scope="session", autouse=True)
def store(tmp_path_factory):
    """The workers share a store of their own, and leave the user's alone."""
    root = tmp_path_factory.getbasetemp()
    os.environ["JAXLIN_CACHE_DIR"] = str((root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "store")


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    """Run a test at JAX's default precision, and again with x64 on."""
    with jax.enable_x64(request.param == "float64"):
        yield np.dtype(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
