"""The defaults on a few hundred real tables, with x64 off, judged in float64: each fit is right, or refused truly."""

from benchmarks import judges, r_datasets

TWO, SEVERAL, NUMBERS = (2,), (3, 4), ()

#: For each kind of fit, the numbers of classes that its target may have, and its judge.
JUDGES = {
    "logistic, l2=0": (TWO, lambda X, weights, y: judges.classifier(X, weights, y, 2, 0.0)),
    "logistic, l2=1": (TWO, lambda X, weights, y: judges.classifier(X, weights, y, 2, 1.0)),
    "softmax, l2=0": (SEVERAL, lambda X, weights, y: judges.classifier(X, weights, y, y.max() + 1, 0.0)),
    "softmax, l2=1": (SEVERAL, lambda X, weights, y: judges.classifier(X, weights, y, y.max() + 1, 1.0)),
    "logistic standard errors": (TWO, lambda X, weights, y: judges.standard_errors(X, weights, y, 2)),
    "softmax standard errors": (SEVERAL, lambda X, weights, y: judges.standard_errors(X, weights, y, y.max() + 1)),
    "PCA": (NUMBERS, lambda X, weights, _: judges.pca(X, weights)),
    "PLS, up to 8 components": (NUMBERS, lambda X, weights, y: judges.pls(X, weights, y, min(8, X.shape[1]))),
    "ICA, up to 32 columns": (NUMBERS, lambda X, weights, _: judges.ica(X[:, -32:], weights)),
}


def main():
    tables = {name: r_datasets.load(name) for name in r_datasets.names()}
    print(judges.HEADER)
    for title, (levels, judge) in JUDGES.items():
        tasks = {name: task for name, table in tables.items() if (task := r_datasets.task(table, levels))}
        print(judges.table_row(title, {name: judges.verdict(judge, *task) for name, task in tasks.items()}), flush=True)
