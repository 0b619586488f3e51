"""Learn a penalty for each column, by gradient descent on a validation loss, through the fit."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxlin import logistic

rng = np.random.default_rng(0)
X = rng.standard_normal((3000, 40))
y = X[:, :4] @ [2, -2, 1.5, 1] + rng.logistic(size=3000) > 0  # Only four columns matter.
train, validation, test = slice(150), slice(150, 1000), slice(1000, None)


def loss_on(rows, log_l2):
    params, _ = logistic.fit(X[train], y[train], l2=jnp.exp(log_l2))
    return logistic.loss(params, X[rows], y[rows])


@jax.jit
def step(log_l2, state):
    updates, state = optimizer.update(jax.grad(loss_on, 1)(validation, log_l2), state)
    return optax.apply_updates(log_l2, updates), state


optimizer, log_l2 = optax.adam(0.2), jnp.zeros(40)
state, before = optimizer.init(log_l2), loss_on(test, log_l2)
for _ in range(60):
    log_l2, state = step(log_l2, state)

print(f"Test loss: {before:.3f} with l2 = 1, {loss_on(test, log_l2):.3f} with the learned penalties")
real, rest = np.exp(np.median(log_l2[:4])), np.exp(np.median(log_l2[4:]))
print(f"Median l2: {real:.2g} on the four real columns, {rest:.0f} on the rest")
