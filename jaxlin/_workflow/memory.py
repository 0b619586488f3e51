"""What a pipeline's params remember, so that what was fitted is what is applied.

Their notes hold, for each step, its name, its model's name if that is built in, and the options that outlive the fit.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxlin._core import arrays, names
from jaxlin._core.errors import InputError
from jaxlin._core.frames import Columns
from jaxlin._core.names import Named
from jaxlin._workflow.steps import Same, Step, locate

_TRACED = "traced options"  # The key of remembered options that were traced, and so cannot be static data.


def remember(steps: Mapping[str, Step], params: Mapping[str, Any], columns: Columns | None) -> Named:
    """The steps' params, as those of the pipeline. `columns` are the names of the first step's input."""
    notes, traced = [], dict[str, Any]()
    for name, part in steps.items():
        kept = {k: v for k, v in part.after_fit().options.items() if k not in part.traits.per_row}
        traced |= {f"{name}__{k}": v for k, v in kept.items() if arrays.is_traced(v)}
        options = tuple(sorted((k, static(v)) for k, v in kept.items() if not arrays.is_traced(v)))
        notes.append((name, part.name if part.is_built_in else None, options))
    if (first := next(iter(steps.items())))[1].traits.reads_text:
        columns = names.columns_of(params[first[0]])
    return Named({**params, _TRACED: traced} if traced else params, columns, tuple(notes))


def as_fitted(steps: Mapping[str, Step], params: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Step]:
    """The steps with the options that they were fitted with, and then with these `options`."""
    if not isinstance(params, Mapping) or params.keys() - {_TRACED} != steps.keys():
        raise InputError(f"params must be the dict from this pipeline's fit, with keys {list(steps)}.")
    steps = {name: part.after_fit() for name, part in steps.items()}
    notes, last, forgotten = names.notes_of(params), list(steps)[-1], set()
    if notes and [note[:2] for note in notes] != [(k, s.name if s.is_built_in else None) for k, s in steps.items()]:
        raise InputError(f"params come from a pipeline with other steps: {', '.join(note[0] for note in notes)}.")
    for name, _, noted in notes:
        own, kept = steps[name].options, thawed(noted)
        for option in (option for option, value in kept.items() if value is ...):
            if option not in own and not {option, f"{name}__{option}"} & options.keys():
                raise InputError(f"{name} was fitted with a value of {option} that a file cannot hold. Pass it again.")
            kept[option] = own.get(option)
            forgotten.add((name, option))
        free = {k: v for k, v in own.items() if _is_free(steps[name], k, name == last)}
        steps[name] = Step(steps[name].model, free | kept)
    for key, value in params.get(_TRACED, {}).items():
        name, option = locate(steps, key)
        steps[name] = steps[name].with_options({option: value})
    for key, value in options.items():
        if key == "n_classes":
            continue
        name, option = locate(steps, key)
        if notes and not _is_free(steps[name], option, name == last) and steps[name].takes(option, ["transform"]):
            fitted = steps[name].options.get(option, steps[name].defaults("transform")[option])
            is_known = (name, option) not in forgotten and not arrays.is_traced((value, fitted))
            if is_known and not np.array_equal(np.array(value, object), np.array(fitted, object)):
                raise InputError(
                    f"The steps after {name} were fitted to its output with {option}={fitted!r}, so {option}={value!r} "
                    "would mislead them. Pass it to fit."
                )
        steps[name] = steps[name].with_options({option: value})
    return steps


def static(value: object) -> object:
    """An option as static data of a pytree."""
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0 and value.dtype.kind in "biufU":
        return value.item()
    if type(value) is tuple:
        return tuple(map(static, value))
    return value if isinstance(value, str | int | float | None) else Same(value)


def thawed(options: tuple) -> dict[str, Any]:
    """Pairs of options and their `static` values, as they were given."""

    def thaw(value: object) -> object:
        if isinstance(value, tuple):
            parts = tuple(map(thaw, value))
            return ... if any(part is ... for part in parts) else parts
        return value.value if isinstance(value, Same) else value

    return {option: thaw(value) for option, value in options}


def _is_free(part: Step, option: str, is_last: bool) -> bool:
    """Whether an option may differ from the fit's, since no later step has learned from its effect."""
    return is_last or part.traits.reads_text or option in part.traits.per_row
