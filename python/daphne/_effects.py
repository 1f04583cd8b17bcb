"""Printing and writing inside callbacks. No result reads them, so they are gathered for the results to depend on."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator

from ._program import Operation

_gathered: contextvars.ContextVar[list[Operation] | None] = contextvars.ContextVar("effects", default=None)


@contextlib.contextmanager
def gathering(effects: list[Operation] | None = None) -> Iterator[list[Operation]]:
    """By default along with those of the enclosing callback, which must come first."""
    if effects is None:
        enclosing = _gathered.get()
        effects = [] if enclosing is None else enclosing
    token = _gathered.set(effects)
    try:
        yield effects
    finally:
        _gathered.reset(token)


def record(effect: Operation) -> bool:
    """Whether there is a callback for it to be a part of."""
    if (effects := _gathered.get()) is not None:
        effects.append(effect)
    return effects is not None


def take() -> list[Operation]:
    """Those so far, which the caller now runs."""
    effects = _gathered.get() or []
    taken = effects.copy()
    effects.clear()
    return taken
