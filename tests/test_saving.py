import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin
from jaxlin import logistic, pca, pipeline, standardize

PARAMS = {
    "pca": {"mean": np.float32([1.5, -0.0])},
    "a/b": {"w": np.float32([[np.nan, 1e-40], [3, 4]]), "b": np.float32(2)},
}


def assert_identical(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected)):
        assert (a.shape, a.dtype, np.asarray(a).tobytes()) == (b.shape, b.dtype, b.tobytes())


def test_a_round_trip_is_bit_for_bit(tmp_path):
    jaxlin.save(tmp_path / "model", PARAMS, metadata={"classes": np.array(["ñ", "b"])})
    assert_identical(jaxlin.load(tmp_path / "model"), PARAMS)
    assert jaxlin.load_metadata(tmp_path / "model") == {"classes": ["ñ", "b"]}
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_version_1_file_opens():
    path = Path(__file__).with_name("version1.npz")
    assert_identical(jaxlin.load(path), PARAMS)
    assert jaxlin.load_metadata(path) == {"columns": ["x", "y"]}


def test_a_version_1_pipeline_predicts_as_it_did():
    path = Path(__file__).with_name("version1_pipeline.npz")
    params, then = jaxlin.load(path), jaxlin.load_metadata(path)
    model = pipeline.chain(standardize, pipeline.step(pca, whiten=True), logistic)
    assert_allclose(model.predict_proba(params, then["X"]), then["probabilities"], atol=1e-6)
    with pytest.raises(jaxlin.InputError, match="format version 1"):
        pipeline.predict(params, then["X"])


def test_a_version_2_pipeline_predicts_as_it_did_with_nothing_rebuilt():
    path = Path(__file__).with_name("version2.npz")
    params, then = jaxlin.load(path), jaxlin.load_metadata(path)
    X = pd.DataFrame(then["X"]).iloc[:, ::-1]
    assert_allclose(pipeline.predict_proba(params, X), then["probabilities"], atol=1e-6)
    assert_array_equal(pipeline.predict(params, X), np.array(then["probabilities"]) >= 0.8)


def test_no_damaged_bit_gives_a_wrong_answer_or_a_raw_error(tmp_path):
    path, params = tmp_path / "model", {"w": np.float32([1, 2, 3])}
    jaxlin.save(path, params)
    whole, refused = path.read_bytes(), 0
    for place in range(len(whole)):
        for bit in place % 8, (place + 3) % 8:
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :])
            try:
                assert_identical(jaxlin.load(path), params)
            except jaxlin.InputError:
                refused += 1
    assert refused > len(whole)


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def interrupt(file, **arrays):
        file.write(b"half")
        raise KeyboardInterrupt

    jaxlin.save(tmp_path / "model", PARAMS)
    for params, metadata in [({"w": "text"}, None), ((PARAMS, None), None), (PARAMS, object())]:
        with pytest.raises(jaxlin.InputError):
            jaxlin.save(tmp_path / "model", params, metadata=metadata)
    monkeypatch.setattr(np, "savez", interrupt)
    with pytest.raises(KeyboardInterrupt):
        jaxlin.save(tmp_path / "model", {})
    assert_identical(jaxlin.load(tmp_path / "model"), PARAMS)
    assert len(list(tmp_path.iterdir())) == 1


def test_truncated_foreign_and_newer_files_are_refused(tmp_path):
    path = tmp_path / "model.npz"
    jaxlin.save(path, PARAMS)
    whole = path.read_bytes()
    for damaged in (b"", b"text", whole[:-40], whole.replace(np.float32(1.5).tobytes(), b"\0\0\0\0")):
        path.write_bytes(damaged)
        with pytest.raises(jaxlin.InputError, match="truncated, damaged"):
            jaxlin.load(path)
    np.savez(path, w=np.zeros(3))
    with pytest.raises(jaxlin.InputError, match="not from jaxlin.save"):
        jaxlin.load(path)
    np.savez(path, jaxlin=np.frombuffer(json.dumps({"version": 3}).encode(), np.uint8))
    with pytest.raises(jaxlin.InputError, match="newer"):
        jaxlin.load(path)


def test_float64_is_never_narrowed(tmp_path, dtype):
    jaxlin.save(tmp_path / "model", {"w": np.array([0.1]), "count": np.array(2**40)})
    found = jaxlin.load(tmp_path / "model")
    assert isinstance(found["w"], np.ndarray if dtype == np.float32 else jax.Array)
    assert (float(found["w"][0]), int(found["count"])) == (0.1, 2**40)
