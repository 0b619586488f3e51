"""Checks that need their own process: `devices` on four CPU devices, or `process PORT RANK` as one of two."""

import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from support import assert_same, labelled

import jaxlin
from jaxlin import ica, logistic, pca, pls, softmax, standardize

MODELS = {
    standardize: lambda X, y, w: standardize.fit(X, sample_weight=w),
    logistic: lambda X, y, w: logistic.fit(X, y, l2=1.0, sample_weight=w),
    softmax: lambda X, y, w: softmax.fit(X, y, n_classes=2, l2=1.0, sample_weight=w),
    pca: lambda X, y, w: pca.fit(X, n_components=2, sample_weight=w),
    ica: lambda X, y, w: ica.fit(X, sample_weight=w),
    pls: lambda X, y, w: pls.fit(X, y, n_components=2, sample_weight=w),
}


def data(n):
    X, y = labelled(n, 3)
    return jaxlin.pad_rows(np.float32(X**3), np.float32(y), multiple=4)


def assert_little_crosses(program):
    """No collective moves an array with anything like a row count among its sizes."""
    moved = re.findall(r"= (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute)[\w-]*\(", program.as_text())
    sizes = [
        int(size) for shapes in moved for shape in re.findall(r"\[([\d,]+)\]", shapes) for size in shape.split(",")
    ]
    assert moved and max(sizes) <= 64, sorted(set(sizes))


def devices(kind):
    jax.config.update("jax_num_cpu_devices", 4)
    rows = NamedSharding(jax.make_mesh((4,), ("rows",), axis_types=(AxisType[kind],)), PartitionSpec("rows"))
    arrays = data(200_001)
    sharded = jax.device_put(arrays, rows)
    for model, fit in MODELS.items():
        program = jax.jit(fit).lower(*sharded).compile()
        assert_little_crosses(program)
        params, expected = program(*sharded)[0], fit(*arrays)[0]
        assert_same(params, expected, 2e-3)
        for verb in {"transform", "predict", "predict_proba"} & set(dir(model)):
            found = getattr(model, verb)(params, sharded[0])
            assert found.sharding.spec[0] == "rows"
            assert np.isclose(np.asarray(found), getattr(model, verb)(expected, arrays[0]), 1e-2, 1e-2).mean() > 0.999
    grid = np.float32([0, 1, 1e3, 1e5])
    swept, _ = jax.vmap(lambda l2: logistic.fit(*arrays[:2], l2=l2, sample_weight=arrays[2]))(
        jax.device_put(grid, rows)
    )
    assert_same(np.asarray(swept["w"])[1], MODELS[logistic](*arrays)[0]["w"], 1e-3)


def process(port, rank):
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        2,
        int(rank),
        coordinator_bind_address=f"127.0.0.1:{port}",
        cluster_detection_method="deactivate",
    )
    rows, arrays = NamedSharding(jax.make_mesh((2,), ("rows",)), PartitionSpec("rows")), data(2000)
    own = [np.split(array, 2)[int(rank)].copy() for array in arrays]
    for model in (logistic, pca):
        found, _ = MODELS[model](*(jax.make_array_from_process_local_data(rows, part) for part in own))
        assert_same(found, MODELS[model](*arrays)[0], 1e-3)
    own[0][5, 0] = np.nan if rank == "1" else 0
    try:
        MODELS[logistic](*(jax.make_array_from_process_local_data(rows, part) for part in own))
    except jaxlin.InputError as error:
        print(error)


if __name__ == "__main__":
    {"devices": devices, "process": process}[sys.argv[1]](*sys.argv[2:])
