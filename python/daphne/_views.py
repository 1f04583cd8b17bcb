"""The frames that have names for SQL. Each context has its own, and each branch or loop may add some."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from . import _native
from ._program import FILE, Block, Listing, Operation, Value, check_visible, open_blocks
from ._values import literal

_NO_ROWS = 'createFrame(fill(0, 0, 1), "no such view")'


def _mentioned(names: Iterable[str], query: str) -> list[str]:
    return [name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", query, re.IGNORECASE)]


def _check_unread(query: str, own: Iterable[str], foreign: Iterable[str]) -> None:
    """Only SQL's parser can tell a view from a column of that name."""
    text = "".join(f"registerView({literal(name)}, {_NO_ROWS});\n" for name in own)
    try:
        _native.run_script(FILE, f'{text}send("result", sql({literal(query)}));', [], {})
    except _native.Error as error:
        if any(f"no view `{name}`".lower() in str(error).lower() for name in foreign):
            raise


class Views:
    def __init__(self) -> None:
        self._outermost: dict[str, Value] = {}

    def _of(self, block: Block | None) -> dict[str, Value]:
        return self._outermost if block is None else block.views.setdefault(self, {})

    def register(self, name: str, frame: Value) -> None:
        """Until the end of the block that is being traced."""
        check_visible([frame])
        self._of(open_blocks()[-1])[name] = frame

    def query(self, query: str) -> Operation:
        visible = {name: frame for block in open_blocks() for name, frame in dict(self._of(block)).items()}
        own = _mentioned(visible, query)

        def write(name: str, frames: Sequence[str], listing: Listing) -> list[str]:
            # A script has one set of views, so those of its other queries have to be hidden.
            foreign = _mentioned(sorted(listing.views - set(own)), query)
            if foreign:
                _check_unread(query, own, foreign)
            named = [*((view, _NO_ROWS) for view in foreign), *zip(own, frames, strict=True)]
            lines = [f"registerView({literal(view)}, {frame});" for view, frame in named]
            return [*lines, f"{name} = sql({literal(query)});"]

        return Operation(write, [visible[name] for name in own], views=own)
