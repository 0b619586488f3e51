import contextlib
import functools
import os

import jax
import numpy as np
import pytest

from jaxlin._core import programs, tuning

# The suite is nearly all compilation. These settings halve it, here and in the processes that tests start.
if not os.environ.get("TEST_OPTIMISED"):
    jax.config.update("jax_disable_most_optimizations", True)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    if jax.__version_info__ < (0, 11):
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_cpu_use_fusion_emitters=false"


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
def accelerator_column(monkeypatch):
    """A context in which the CPU runs under the accelerators' column of the tuning table, and keeps no program."""

    @contextlib.contextmanager
    def context():
        with monkeypatch.context() as patch:
            patch.setattr(tuning, "CPU", tuning.ACCELERATOR)
            patch.setenv("JAXLIN_CACHE_DIR", "off")
            for cached in ("_slot", "_jitted"):
                patch.setattr(programs, cached, functools.cache(getattr(programs, cached).__wrapped__))
            yield

    return context


@pytest.fixture(params=["cpu", "accelerator"])
def column(request, accelerator_column):
    """Run a test under each column."""
    with accelerator_column() if request.param == "accelerator" else contextlib.nullcontext():
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)
