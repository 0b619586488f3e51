"""Classify tumours, choosing the penalty and the threshold by sweeps that are each one compiled call."""

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer

import jaxlin
from jaxlin import logistic, metrics, model_selection

X, benign = load_breast_cancer(return_X_y=True)  # Wolberg, Street and Mangasarian's data, left unscaled
y = 1 - benign
folds = model_selection.stratified_kfold(y, 5, key=jax.random.key(0))
train, validation, test = folds >= 2, folds == 1, folds == 0

l2s = np.logspace(-3, 3, 32)
path, info = jax.vmap(lambda l2: logistic.fit(X[train], y[train], l2=l2))(l2s)
jaxlin.check(info)
losses = jax.vmap(lambda params: logistic.loss(params, X[validation], y[validation]))(path)
best = np.argmin(losses)
params = {name: values[best] for name, values in path.items()}


def validation_f1(threshold):
    return metrics.f1(y[validation], logistic.predict(params, X[validation], threshold=threshold))


thresholds = np.linspace(0.05, 0.95, 19)
threshold = thresholds[np.argmax(jax.vmap(validation_f1)(thresholds))]

predicted = logistic.predict(params, X[test], threshold=threshold)
print(f"Chose l2 = {l2s[best]:.3g} and threshold = {threshold:.2f}. On {test.sum()} held-out tumours:")
for metric in (metrics.accuracy, metrics.precision, metrics.recall):
    print(f"  {metric.__name__:<10} {metric(y[test], predicted):.3f}")
print(f"  {'roc_auc':<10} {metrics.roc_auc(y[test], logistic.transform(params, X[test])):.3f}")
