"""The call path: padding, the store, eager sweeps, and the bound on programs."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_same, labelled, no_compiling, reference_fit

import jaxlin
from jaxlin import Status, logistic, standardize
from jaxlin._core import ladder, programs, store

X, Y = labelled(1400, 16)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty store, with nothing in memory."""
    monkeypatch.setenv("JAXLIN_CACHE_DIR", str(tmp_path))
    programs._slot.cache_clear()
    store._initialise_lapack()
    return tmp_path / "programs"


def scales():
    programs._slot.cache_clear()
    return standardize.fit(X)[0]["scale"]


def test_new_sizes_share_a_program_and_padding_never_shows():
    logistic.fit(X, Y)
    with no_compiling():
        fits = {(n, d): logistic.fit(X[:n, :d], Y[:n], l2=1.0)[0] for n, d in [(30, 1), (777, 9), (1400, 15)]}
        labels = logistic.predict(fits[777, 9], X[:5, :9])
    assert labels.shape == (5,) and isinstance(labels, jax.Array)
    for (n, d), params in fits.items():
        assert_same(params, reference_fit(X[:n, :d], Y[:n], 1.0), 1e-4)


def test_the_ladder_wastes_little_on_large_data_and_has_few_rungs(rng):
    for n, d in np.exp(rng.uniform([9, 4], [15, 9], (500, 2))).astype(int).tolist():
        rows, columns = ladder.shape(n, d, 1)
        assert n <= rows <= 1.125 * n and d <= columns <= 1.0625 * d or n * d <= 1 << 19
    assert len({ladder.shape(n, d, 1) for n in range(1, 5000, 7) for d in range(1, 17)}) <= 10


def test_a_sweep_is_stored_and_pads_its_lanes(folder):
    def sweep(count):
        return jax.vmap(lambda l2: logistic.fit(X[:300], Y[:300], l2=l2))(np.arange(1.0, count + 1))[0]

    sweep(20)
    programs._slot.cache_clear()
    with no_compiling():
        path = sweep(17)
    assert path["w"].shape == (17, 16)
    assert_same({name: lanes[16] for name, lanes in path.items()}, reference_fit(X[:300], Y[:300], 17.0), 1e-4)


def test_a_lane_that_needs_the_fallback_changes_no_other():
    table = np.c_[X[:, :3], X[:, 0]]
    sweep = jax.vmap(lambda l2: logistic.fit(table, Y, l2=l2))
    (mixed, info), (easy, _) = sweep(np.array([0.0, 5, -1, 9])), sweep(np.array([1.0, 5, 7, 9]))
    assert_array_equal(info.status, [0, 0, Status.BAD_OPTION, 0])
    assert_array_equal(mixed["w"][1::2], easy["w"][1::2])
    assert_allclose(mixed["w"][0, 0] + mixed["w"][0, 3], reference_fit(X[:, :3], Y)["w"][0], rtol=1e-4)


def test_nested_sweeps_over_any_axis():
    tables, weights = np.stack([X, 2 * X], axis=2), np.stack([np.ones(1400), Y + 1.0, 2.0 - Y])
    inner = jax.vmap(lambda X, w: standardize.fit(X, sample_weight=w)[0]["mean"], (None, 0))
    expected = np.einsum("ndt,wn->twd", tables, weights / weights.sum(1, keepdims=True))
    assert_same(jax.vmap(inner, (2, None))(tables, weights), expected, 1e-5)


def test_the_caller_may_change_an_array_once_a_call_has_returned():
    table = np.float32(labelled(60_000, 16)[0])
    aligned = jaxlin._core.arrays.padded_copy(table, table.shape, table.dtype)
    weights = np.ones((2, 60_000), np.float32)
    swept = jax.vmap(lambda w: standardize.fit(aligned, sample_weight=w)[0]["mean"])(weights)
    mean, _ = jax.jvp(lambda w: standardize.fit(aligned, sample_weight=w)[0]["mean"], (weights[0],), (weights[1],))
    aligned[:] = 0
    assert_allclose([swept[1], mean], [table.mean(0, float)] * 2, atol=1e-5)


def test_bad_input_is_refused_before_anything_compiles(folder):
    spoiled = np.where(np.arange(16) == 3, np.nan, X)
    for change, message in [
        ({"X": spoiled}, "column 3 has a missing value"),
        ({"y": 2 * Y}, "y holds 2"),
        ({"sample_weight": Y - 1.0}, "sample_weight .* is -1.0 in row"),
        ({"l2": -1}, "l2 must be finite and not negative, but is -1"),
        ({"tol": np.nan}, "tol must be"),
        ({"class_weight": [1, -2]}, "class_weight .* holds -2"),
    ]:
        with no_compiling(), pytest.raises(jaxlin.InputError, match=message):
            logistic.fit(**{"X": X, "y": Y} | change)


def test_a_warning_points_at_the_callers_line():
    with warnings.catch_warnings(record=True, action="always") as caught:
        logistic.fit(X, Y, max_iter=1, allow_unconverged=True)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_second_process_compiles_nothing_and_gets_the_same_bits(tmp_path):
    code = (
        "import jax, numpy as np, jaxlin; events = []\n"
        "jax.monitoring.register_event_duration_secs_listener(lambda event, *a, **k: events.append(event))\n"
        "X = np.random.default_rng(0).normal(size=(99, 3)); params, _ = jaxlin.logistic.fit(X, np.arange(99) % 2)\n"
        "print(any('backend_compile' in event for event in events), np.asarray(params['w']).tobytes().hex())"
    )
    environment = os.environ | {"JAXLIN_CACHE_DIR": str(tmp_path)}
    first, second = (subprocess.check_output([sys.executable, "-c", code], env=environment).split() for _ in range(2))
    assert (first[0], second[0]) == (b"True", b"False") and first[1] == second[1]


def test_a_damaged_entry_costs_a_compilation(folder):
    expected = scales()
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-100], whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]):
        entry.write_bytes(damaged)
        assert_array_equal(scales(), expected)
        assert entry.read_bytes() != damaged
    with no_compiling():
        scales()


def test_a_store_that_cannot_be_written_or_is_not_private_is_left_alone(folder, monkeypatch):
    expected = scales()
    assert folder.stat().st_mode & 0o777 == 0o700
    (entry,) = folder.iterdir()
    folder.chmod(0o777)
    assert store.load(entry, jax.devices()[0]) is None
    folder.chmod(0o700)
    entry.unlink()

    def full_disk(path, content):
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    assert_array_equal(scales(), expected)
    assert not list(folder.iterdir())
    monkeypatch.setenv("JAXLIN_CACHE_DIR", __file__)
    assert_array_equal(scales(), expected)


def test_the_store_is_bounded_and_can_be_turned_off(folder, monkeypatch):
    scales()
    (old,) = folder.iterdir()
    os.utime(old, (0, 0))
    monkeypatch.setattr(store, "MOST_BYTES", 1.7 * old.stat().st_size)
    standardize.fit(np.c_[X, X])
    assert len(list(folder.iterdir())) == 1 and not old.exists()
    monkeypatch.setenv("JAXLIN_CACHE_DIR", "off")
    assert store.entry("any program", jax.devices()[0]) is None


def test_the_key_covers_settings_and_flags_but_never_a_users_code(folder, monkeypatch):
    device = jax.devices()[0]
    keys = {store.entry("program", device)}
    with jax.enable_x64(True):
        keys.add(store.entry("program", device))
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX2")
    keys.add(store.entry("program", device))
    assert len(keys) == 3 and None not in keys
    assert store.entry((scales,), device) is None
    optimizer, params = optax.sgd(0.1), logistic.init(X)
    logistic.grad_step(params, optimizer.init(params), X, Y, optimizer=optimizer)
    assert not folder.exists()


def test_programs_in_memory_are_bounded():
    params = {"w": np.ones(16, np.float32), "b": np.float32(0)}
    for n in range(1, programs.MOST_PROGRAMS + 9):
        jax.eval_shape(logistic.predict, params, X[:n])
    assert programs._jitted.cache_info().currsize == programs.MOST_PROGRAMS


def test_the_results_of_a_stored_program_can_be_differentiated(tmp_path):
    script = (
        "import jax; from jaxlin import softmax; X, y = [[0.0], [1.0], [2.0]], [0, 1, 2];"
        "print(abs(jax.grad(softmax.loss)(softmax.fit(X, y, l2=1.0)[0], X, y, l2=1.0)['b']).max())"
    )
    environment = os.environ | {"JAXLIN_CACHE_DIR": str(tmp_path / "store")}
    for _ in ("compiled", "loaded"):
        assert float(subprocess.check_output([sys.executable, "-c", script], env=environment)) < 1e-4
