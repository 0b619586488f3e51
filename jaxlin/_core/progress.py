"""Progress bars, for long work that somebody is watching."""

import sys
from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar

from jaxlin._core import arguments

T = TypeVar("T")

_DELAY = 2.0  # seconds


def track(items: Iterable[T], progress: bool | None, *, unit: str, title: str | None = None) -> Iterator[T]:
    """The items, with a bar once the work has proved long. With `progress` None, only on a terminal or in a notebook.

    The clock starts after the first item, which pays for the compilation.
    """
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if arguments.choice(progress, "progress", (None, True, False)) is None else progress):
        yield from items
        return
    from tqdm.auto import tqdm

    total, rest = len(items) if isinstance(items, Collection) else None, iter(items)
    for first in rest:
        yield first
        yield from tqdm(rest, title, total, leave=False, unit=unit, initial=1, delay=_DELAY)
