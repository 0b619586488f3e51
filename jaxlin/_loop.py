"""The loop that every iterative fit runs, and the step that every `grad_step` takes."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxlin import _haste
from jaxlin._errors import InputError
from jaxlin._types import Optimizer, OptState, Params

State = TypeVar("State")


def iterate(
    step: Callable[[State], tuple[State, jax.Array]], state: State, tol: Any, max_iter: Any, run: Any = True
) -> tuple[State, jax.Array, jax.Array]:
    """Repeat `state, error = step(state)` until the error is below `tol`.

    Returns the state, the number of steps and whether it converged. An error of NaN ends the loop
    unconverged. With `run` false no step is taken, so a lane with bad input holds up no other.
    """

    def unfinished(carry: tuple[State, jax.Array, jax.Array, jax.Array]) -> jax.Array:
        _, n_iter, _, going = carry
        return going & (n_iter < max_iter)

    def advance(carry: tuple[State, jax.Array, jax.Array, jax.Array]) -> Any:
        state, error = step(carry[0])
        return state, carry[1] + 1, error < tol, error >= tol

    start = state, jnp.int32(0), jnp.asarray(False), jnp.asarray(run)
    return jax.lax.while_loop(unfinished, advance, start)[:3]


def after_last_step(error: jax.Array, before: jax.Array, least: float) -> jax.Array:
    """A cautious forecast of `error` after one more step, from how it fell since `before`: at least `least` of it."""
    return error * jnp.where(2 * error < before, jnp.maximum(2 * error / before, least), 1)


def otherwise(done: jax.Array, result: State, fallback: Callable[[], State]) -> tuple[State, jax.Array]:
    """`result` if done, or else `fallback()`, and whether that is final: a hasty program has no fallback.

    Unlike `lax.cond` under `vmap`, it skips work that no lane needs.
    """
    if _haste.is_hasty():
        return result, done

    def once(carry: tuple[jax.Array, State]) -> tuple[jax.Array, State]:
        # Without a `cond`, XLA would hoist the work out of a loop that it does not depend on.
        return jnp.asarray(True), jax.lax.cond(jax.lax.optimization_barrier(True), fallback, lambda: carry[1])

    return jax.lax.while_loop(lambda carry: ~carry[0], once, (done, result))[1], jnp.asarray(True)


def descend(
    loss: Callable[[Params], jax.Array], params: Params, opt_state: OptState, optimizer: Optimizer
) -> tuple[Params, OptState, jax.Array, Params]:
    """One step of any optax optimizer. Returns the new params and state, and the old loss and gradient."""
    import optax

    value, grad = jax.value_and_grad(loss)(params)
    updates, opt_state = optax.with_extra_args_support(optimizer).update(
        grad, opt_state, params, value=value, grad=grad, value_fn=loss
    )
    return optax.apply_updates(params, updates), opt_state, value, grad


def require_optimizer(optimizer: Any) -> Optimizer:
    """Refuse what is not an optax optimizer."""
    if not (callable(getattr(optimizer, "init", None)) and callable(getattr(optimizer, "update", None))):
        raise InputError(f"optimizer must be an optax optimizer, such as optax.sgd(0.1), but is {optimizer!r}.")
    return optimizer
