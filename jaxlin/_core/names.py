"""Params that remember the names of the columns that they were fitted on."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import jax

from jaxlin._core.errors import InputError
from jaxlin._core.frames import Columns


@jax.tree_util.register_pytree_with_keys_class
class Named(dict):
    """A dict with the same keys and leaves as plain params, whose `columns` and `notes` are static data of the pytree.

    The notes are whatever else a fit has to remember, such as a column's levels, as nested tuples of plain values.
    """

    def __init__(
        self,
        entries: Mapping[str, Any] | Iterable[tuple[str, Any]] = (),
        columns: Columns | None = (),
        notes: tuple = (),
    ) -> None:
        super().__init__(entries)
        self.columns, self.notes = columns, notes

    def __or__(self, other: Mapping[str, Any]) -> Self:  # type: ignore[override]
        return type(self)({**self, **other}, self.columns, self.notes)

    def copy(self) -> Self:
        return self | {}

    def tree_flatten_with_keys(self) -> tuple[list[tuple[jax.tree_util.DictKey, Any]], tuple]:
        keys = tuple(sorted(self))
        return [(jax.tree_util.DictKey(key), self[key]) for key in keys], (keys, self.columns, self.notes)

    @classmethod
    def tree_unflatten(cls, static: tuple, leaves: Iterable[Any]) -> Self:
        keys, columns, notes = static
        return cls(zip(keys, leaves), columns, notes)


def columns_of(params: Mapping[str, Any] | None) -> Columns | None:
    """The names that params remember, if any."""
    return params.columns if isinstance(params, Named) else None


def notes_of(params: Mapping[str, Any]) -> tuple:
    """What else params remember, if anything."""
    return params.notes if isinstance(params, Named) else ()


def with_columns(params: Mapping[str, Any], columns: Columns | None) -> dict[str, Any]:
    """Params that remember `columns`, or without any a plain dict."""
    return dict(params) if columns is None else Named(params, columns)


def positions(wanted: Columns, found: Columns, name: str) -> list[int]:
    """Where each of the `wanted` names stands among those `found` in the argument `name`."""
    if found == wanted:
        return list(range(len(found)))
    places = {column: place for place, column in enumerate(found)}
    if missing := [column for column in wanted if column not in places]:
        listed = ", ".join(map(repr, missing[:5])) + (f" and {len(missing) - 5} more" if len(missing) > 5 else "")
        raise InputError(f"{name} lacks the column {listed}. Columns are matched by name; an array goes by position.")
    if len(places) < len(found) or len(set(wanted)) < len(wanted):
        for column in wanted:
            if found.count(column) > 1 or wanted.count(column) > 1:
                raise InputError(f"Two columns are called {column!r}, so {name} cannot be matched by name.")
    return [places[column] for column in wanted]
