import jax
import numpy as np
import pytest

# The suite is nearly all compilation. This skips LLVM's optimisation passes, and a third of the time.
jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    """Run a test at JAX's default precision, and again with x64 on."""
    with jax.enable_x64(request.param == "float64"):
        yield np.dtype(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
