"""The other suites' work, on shapes that no rule was tuned on."""

from benchmarks.suites import classifiers, lasso, reducers, selection, sweep


def cases(dtype):
    yield from classifiers.cases(dtype, [(1300, 12, 2), (45_000, 70, 2), (340, 6500, 2), (800, 9, 4), (25_000, 60, 6)])
    yield from sweep.cases(dtype, [(1300, 12), (15_000, 70)])
    yield from lasso.cases(dtype, [(1300, 12), (6000, 90)])
    yield from selection.path_cases(dtype, [(1300, 12), (8000, 70)])
    yield from reducers.pca_cases(dtype, [(1300, 45), (36_000, 370), (340, 6500)])
    yield from reducers.ica_cases(dtype, [(7500, 11), (90_000, 22)])
    yield from reducers.pls_cases(dtype, [(160, 550), (35_000, 90)])
    yield from selection.pls_cases(dtype, [(130, 700, 130), (35_000, 90, 10)])
