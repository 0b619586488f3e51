"""What every model promises. A new model joins by adding a line to MODELS."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.sharding import PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_same, by_precision, labelled, mixed, no_compiling

import jaxlin
from jaxlin import Status, ica, logistic, pca, pls, plsda, softmax, standardize
from jaxlin._core.status import explain

X = mixed()[1]
MODELS = {
    standardize: ((), {}),
    logistic: ((labelled()[1],), {"l2": 1.0}),
    softmax: ((labelled(K=3)[1],), {"l2": 1.0, "n_classes": 3}),
    pca: ((), {"n_components": 2}),
    ica: ((), {}),
    pls: ((np.c_[X[:, 0] ** 2, X[:, 1] - X[:, 2]],), {"n_components": 2}),
    plsda: ((labelled(K=3)[1],), {"n_components": 2, "n_classes": 3}),
}
WEIGHTS = np.random.default_rng(1).integers(0, 3, len(X)).astype(float)


def name(model):
    return model.__name__.removeprefix("jaxlin.")


every_model = pytest.mark.parametrize("model", MODELS, ids=name)
five_verbs = pytest.mark.parametrize("model", [m for m in MODELS if hasattr(m, "grad_step")], ids=name)


def fit(model, X=X, weights=WEIGHTS, rows=slice(None)):
    targets, options = MODELS[model]
    return model.fit(X[rows], *(t[rows] for t in targets), sample_weight=weights, **options)


def start(model):
    targets, options = MODELS[model]
    if model in (logistic, softmax):
        return model.init(X, **{k: v for k, v in options.items() if k == "n_classes"})
    return model.init(X, *targets, key=jax.random.key(1), **options)


def loss_options(model):
    return {"sample_weight": WEIGHTS} | ({"l2": 1.0} if model in (logistic, softmax) else {})


@every_model
def test_jit_and_vmap_equal_eager_calls_and_bad_lanes_spare_the_others(model):
    tables, weights = np.stack([X, X[::-1], X, X, X]), np.stack([WEIGHTS] * 5)
    tables[2, WEIGHTS.argmax(), 1], weights[3, 0], weights[4] = np.nan, -1, 0
    params, info = jax.jit(jax.vmap(lambda X, w: fit(model, X, w)))(tables, weights)
    assert_array_equal(info.status, [0, 0, Status.BAD_VALUES, Status.BAD_WEIGHTS, Status.BAD_WEIGHTS])
    assert_array_equal(info.ok, [True, True, False, False, False])
    for lane in (0, 1):
        assert_same({k: v[lane] for k, v in params.items()}, fit(model, tables[lane])[0], 1e-3)
    assert all(np.isnan(value[2:]).all() for value in params.values())
    with pytest.raises(jaxlin.InputError, match=r"1 of 5 lanes failed \(2\).*\n2 of 5 lanes failed \(3, 4\)"):
        jaxlin.check(info)


@every_model
def test_weights_equal_repeated_rows_whatever_the_deleted_ones_hold(model, dtype):
    spoiled = np.where(WEIGHTS[:, None] == 0, [np.nan, np.inf, 1e30, 0], X)
    repeated = fit(model, weights=None, rows=np.repeat(np.arange(len(X)), WEIGHTS.astype(int)))
    assert_same(fit(model, spoiled)[0], repeated[0], by_precision(dtype, 1e-3, 1e-6))
    assert all(value.dtype == dtype for value in repeated[0].values())


@every_model
def test_float32_stays_float32_under_x64_and_strict_promotion(model):
    with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        narrow = X.astype(np.float32)
        params, info = jax.eval_shape(lambda: fit(model, narrow))
        scores = jax.eval_shape(lambda p: model.transform(p, narrow), params)
    assert {value.dtype for value in [*params.values(), info.loss, scores]} == {np.dtype("float32")}


@every_model
def test_new_numbers_and_containers_do_not_retrace(model):
    targets, options = MODELS[model]
    fit(model)
    with no_compiling():
        for number, table in [
            (2, X.tolist()),
            (3.0, np.asfortranarray(X)),
            (np.float64(4), jax.device_put(np.float32(X))),
        ]:
            numbers = {"l2": number} if "l2" in options else {"ddof": number} if model is pca else {}
            assert model.fit(table, *targets, sample_weight=WEIGHTS * number, **options | numbers)[1].ok


@every_model
def test_programs_ask_for_full_precision_and_have_no_callback(model):
    def total(X):
        return model.transform(fit(model, X)[0], X).sum()

    total(X)  # What this traced for the CPU alone must not find its way into the programs below.
    for lowered in (
        jax.jit(jax.vmap(jax.value_and_grad(total))).lower(np.stack([X, X])),
        jax.jit(lambda: total(X)).lower(),
    ):
        products = [line for line in lowered.as_text().splitlines() if "stablehlo.dot_general" in line]
        assert products and all("HIGHEST" in line for line in products)
        assert "callback" not in lowered.as_text()


@every_model
def test_the_callers_arrays_are_unchanged_and_not_shared(model):
    table, weights = X.astype(np.float32), WEIGHTS.astype(np.float32)
    params, _ = fit(model, table, weights)
    assert_array_equal(table, X.astype(np.float32))
    assert_array_equal(weights, WEIGHTS)
    before = jax.tree.map(np.array, params)
    table[:] = weights[:] = 0
    assert_same(params, before, 0)


@every_model
def test_wrong_params_and_rows_are_refused(model):
    params, info = fit(model)
    for bad, table, message in [
        ((params, info), X, "pass the first"),
        ({"other": np.zeros(4)}, X, "keys"),
        (jax.tree.map(lambda p: np.stack([p] * 5), params), X, "vmap"),
        (jax.tree.map(lambda p: np.asarray(p) * np.nan, params), X, "fit that failed"),
        (params, X[:, :3], "3 columns"),
        (params, np.where(np.arange(4) == 2, np.nan, X), "column 2"),
    ]:
        with pytest.raises(jaxlin.InputError, match=message):
            model.transform(bad, table)


@every_model
def test_the_accelerators_column_gives_the_same_fit(model, accelerator_column):
    with accelerator_column():
        found = fit(model)[0]
    assert_same(found, fit(model)[0], 1e-3)


@every_model
def test_accelerators_take_no_more_sequential_steps_for_more_rows_or_lanes(model):
    targets, options = MODELS[model]

    def steps(lanes, n):
        """The trip counts of the exported program's counted loops."""
        shapes = [jax.ShapeDtypeStruct((lanes, n, *a.shape[1:]), jnp.float32) for a in (np.ones((1, 40)), *targets)]
        sweep = jax.jit(jax.vmap(lambda *data: model.fit(*data, **options)))
        text = jax.export.export(sweep, platforms=["cuda", "tpu"])(*shapes).mlir_module()
        return max(map(int, re.findall(r"cond \{\s+%\w+ = stablehlo.constant dense<(\d+)>", text)), default=0)

    assert max(steps(1, 10_000_000), steps(1000, 2000)) <= 100


@every_model
def test_a_fit_inside_shard_map_and_under_debug_nans(model):
    mesh, whole = jax.make_mesh((1,), ("parts",)), PartitionSpec("parts")
    inside = jax.shard_map(
        lambda X: jax.tree.map(lambda a: a[None], fit(model, X[0])[0]), mesh=mesh, in_specs=whole, out_specs=whole
    )
    with jax.debug_nans(True):
        found = jax.jit(inside)(jax.device_put(np.float32(X[None]), jax.NamedSharding(mesh, whole)))
        expected = fit(model)[0]
        assert fit(model, np.c_[X[:, :3], X[:, 0]])[1].ok  # It needs the fallback, after an attempt that gives NaN.
    assert_same(jax.tree.map(lambda a: np.asarray(a)[0], found), expected, 1e-3)


@every_model
def test_applying_params_exports_for_any_number_of_rows(model):
    params, rows = fit(model)[0], jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4"), jnp.float32)
    for verb in {"transform", "predict", "predict_proba"} & set(dir(model)):
        exported = jax.export.export(jax.jit(getattr(model, verb)))(params, rows)
        assert_same(exported.call(params, np.float32(X[:7])), getattr(model, verb)(params, X[:7]), 1e-4)


@every_model
def test_columns_are_matched_by_name(model):
    frame = pd.DataFrame(X, columns=list("abcd"))
    targets, options = MODELS[model]
    params, _ = model.fit(frame, *targets, sample_weight=WEIGHTS, **options)
    assert jax.tree.leaves(params)[0].shape == jax.tree.leaves(fit(model)[0])[0].shape
    assert_same(model.transform(params, frame[list("dbca")].assign(e="text")), model.transform(params, X), 1e-6)
    with pytest.raises(jaxlin.InputError, match="lacks the column 'c'"):
        model.transform(params, frame.drop(columns="c"))


@five_verbs
def test_grad_step_keeps_the_names(model):
    frame, (targets, options), optimizer = pd.DataFrame(X, columns=list("abcd")), MODELS[model], optax.adam(0.1)
    params, _ = model.fit(frame, *targets, **options)
    state = optimizer.init(params)
    moved = model.grad_step(params, state, frame[list("dbca")], *targets, optimizer=optimizer)
    assert jax.tree.structure(moved[:2]) == jax.tree.structure((params, state))


@five_verbs
def test_fit_is_a_stationary_point_of_loss(model):
    with jax.enable_x64(True):
        params, info = fit(model)
        value, grad = jax.value_and_grad(model.loss)(params, X, *MODELS[model][0], **loss_options(model))
    assert_allclose(info.loss, value, rtol=1e-8)
    assert max(np.abs(g).max() for g in map(np.asarray, grad.values())) < 1e-4


@five_verbs
def test_grad_step_descends_to_the_fit(model):
    optimizer, params, data = optax.lbfgs(), start(model), (X, *MODELS[model][0])
    if model not in (logistic, softmax):
        optimizer = optax.adam(optax.cosine_decay_schedule(0.05, 800))
    state, losses = optimizer.init(params), []
    first = model.loss(params, *data)
    for _ in range(800 if model not in (logistic, softmax) else 30):
        params, state, value = model.grad_step(params, state, *data, optimizer=optimizer)
        losses.append(value)
    best = model.loss(fit(model, weights=np.ones(len(X)))[0], *data)
    assert_allclose(losses[0], first, rtol=1e-5)
    assert losses[-1] - best < 0.02 * (first - best)


@five_verbs
def test_derivatives_of_fit_match_finite_differences(model, rng):
    targets, options = MODELS[model]
    options = options | ({"tol": 1e-11} if model is ica else {})
    arguments = {"X": X, "sample_weight": WEIGHTS + 0.5} | {k: options[k] for k in options.keys() & {"l2"}}
    arguments |= {"Y": targets[0]} if model is pls else {}
    fixed = {"y": targets[0]} if model in (logistic, softmax) else {}

    def summary(arguments):
        params, info = model.fit(**options | fixed | arguments)
        kept = [params[k] for k in sorted(params) if "whitening" not in k]
        return sum(jnp.sum(jnp.sin(p + 1)) for p in kept) + info.loss

    direction = jax.tree.map(lambda a: rng.standard_normal(np.shape(a)), arguments)
    with jax.enable_x64(True):
        up, down = (summary(jax.tree.map(lambda a, d, h=h: a + h * d, arguments, direction)) for h in (1e-5, -1e-5))
        grad = jax.grad(summary)(arguments)
        found = sum(np.vdot(grad[k], direction[k]) for k in arguments)
        assert_allclose(found, (up - down) / 2e-5, rtol=1e-4)


def test_every_status_is_reachable():
    x, y = [[0.0], [1], [2], [3]], [0, 1, 0, 1]
    failures = {
        Status.BAD_VALUES: lambda: standardize.fit([[np.inf]]),
        Status.BAD_LABELS: lambda: logistic.fit(x, [0, 1, 2, 0]),
        Status.MISSING_CLASS: lambda: logistic.fit(x, [1, 1, 1, 1]),
        Status.BAD_WEIGHTS: lambda: jaxlin.check(
            jax.vmap(lambda w: logistic.fit(x, y, sample_weight=w))(-np.eye(4))[1]
        ),
        Status.BAD_OPTION: lambda: jaxlin.check(jax.vmap(lambda l2: logistic.fit(x, y, l2=l2))(-np.ones(4))[1]),
        Status.NO_VARIANCE: lambda: pca.fit([[1.0], [1.0]]),
        Status.BAD_DISTRIBUTION: lambda: jaxlin.information.entropy([0, 0]),
        Status.BAD_PREDICTION: lambda: jaxlin.metrics.accuracy(y, [0.3] * 4),
        Status.NO_SCORE: lambda: jaxlin.model_selection.cross_validate(
            logistic, x, y, folds=range(4), metric=jaxlin.metrics.roc_auc, l2=1
        ),
        Status.NOT_OPTIMUM: lambda: jaxlin.inference.standard_errors(logistic.init(x), x, y),
        Status.SEPARATION: lambda: logistic.fit(x, [0, 0, 1, 1]),
        Status.NO_CONVERGENCE: lambda: logistic.fit(x, y, max_iter=1),
        Status.DIVERGED: lambda: logistic.fit(x, y, l2=10, optimizer=optax.sgd(1e3)),
        Status.NEEDS_X64: lambda: jaxlin.check(jax.jit(standardize.fit)(np.float32(x) + 1e6)[1]),
    }
    assert set(failures) == set(Status) - {Status.OK}
    for status, call in failures.items():
        with pytest.raises(jaxlin.InputError if status < Status.SEPARATION else jaxlin.ConvergenceError) as caught:
            call()
        assert status == Status.BAD_VALUES or explain(status) in str(caught.value)
