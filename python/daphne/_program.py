"""The graph behind DaphneLib's lazy values, and the script that computes one of them.

Operations never change, and are numbered as they are made, which is an order in which they can run. Each belongs to
the block that was being traced then, so none leaves its branch or its loop.
"""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from ._tables import Table
from ._values import Cells

FILE = "<DaphneLib>"
CHOICE = "{} ? {} : {}"
_FALLIBLE = re.compile(r"[/%^]|\b(sqrt|ln|asin|acos|mod|pow|as\.\w+)\(")
# Of operations that are written out in an arm. It keeps the arm within the limit on nesting.
_MOST_IN_ARM = 100
_numbers = itertools.count()


class Block:
    """The body of a branch or a loop, or the test of one."""

    def __init__(self) -> None:
        # By their context's `Views`, and then by name.
        self.views: dict[object, dict[str, Value]] = {}
        self.effects: list[Operation] = []


@dataclass(frozen=True)
class Listing:
    """What an operation may ask of the script that it is written into."""

    lines: Callable[[Block], list[str]]
    views: frozenset[str]


# The innermost is last. `None` stands for the script itself.
_open: contextvars.ContextVar[tuple[Block | None, ...]] = contextvars.ContextVar("open blocks", default=(None,))
# Takes the operation's name and its operands' texts.
Writer: TypeAlias = Callable[[str, Sequence[str], Listing], list[str]]


def _caller() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("daphne."):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}".encode("unicode_escape").decode()


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """Its operands are values, or literals as DaphneDSL spells them."""

    write: Writer
    operands: Sequence[Value | str] = ()
    data: Cells | Table | None = None
    # It needs no value of these, but they happen whenever it does.
    effects: Sequence[Operation] = ()
    # Those that it registers.
    views: Sequence[str] = ()
    # If it works cell by cell: its expression, with `{}` for each operand.
    expression: str = ""
    number: int = field(default_factory=lambda: next(_numbers))
    block: Block | None = field(default_factory=lambda: _open.get()[-1])
    place: str = field(default_factory=_caller)


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """The variable that has an operation's name and this ending."""

    operation: Operation
    ending: str = ""


def check_visible(values: Sequence[Value | str]) -> None:
    if any(isinstance(value, Value) and value.operation.block not in _open.get() for value in values):
        raise ValueError("a value from inside a branch or a loop is used outside it; return it from the callback")


def open_blocks() -> tuple[Block | None, ...]:
    return _open.get()


@contextlib.contextmanager
def _within(blocks: tuple[Block | None, ...]) -> Iterator[None]:
    token = _open.set(blocks)
    try:
        yield
    finally:
        _open.reset(token)


def inside(block: Block) -> contextlib.AbstractContextManager[None]:
    return _within((*_open.get(), block))


def outside() -> contextlib.AbstractContextManager[None]:
    """Of all the blocks that are being traced."""
    return _within((None,))


def statement(template: str, operands: Sequence[Value | str], data: Cells | Table | None = None) -> Operation:
    """In `template`, `{}` stands for the next operand, and `{name}` for the result."""
    check_visible(operands)
    return Operation(lambda name, texts, _: [template.format(*texts, name=name)], operands, data)


def cellwise(expression: str, operands: Sequence[Value | str]) -> Operation:
    return replace(statement(f"{{name}} = {expression};", operands), expression=expression)


def _spelt(value: Value | str, names: dict[Operation, str]) -> str:
    return value if isinstance(value, str) else names[value.operation] + value.ending


def _arm(value: Value | str, names: dict[Operation, str], budget: Iterator[int]) -> str:
    """With what may fail written out, since `?:` spares only that in the cells that it does not choose."""
    if isinstance(value, str) or not value.operation.expression or next(budget, None) is None:
        return _spelt(value, names)
    own = value.operation
    text = own.expression.format(*(_arm(operand, names, budget) for operand in own.operands))
    return f"({text})" if _FALLIBLE.search(text) else _spelt(value, names)


def script(last: Operation, has_effects: bool = True) -> tuple[str, dict[str, Cells | Table]]:
    """With the data that it receives. Each line names the line of Python that it comes from."""
    if last.block is not None:
        raise ValueError("nothing can be computed inside the callback of a branch or a loop")
    needed, unseen = {last}, [last]
    while unseen:
        operation = unseen.pop()
        read = {value.operation for value in operation.operands if isinstance(value, Value)}
        found = read.union(operation.effects if has_effects else ()) - needed
        needed |= found
        unseen += found
    names = {own: f"v{count}" for count, own in enumerate(sorted(needed, key=lambda own: own.number))}
    blocks: dict[Block | None, list[Operation]] = {}
    for operation in names:
        blocks.setdefault(operation.block, []).append(operation)

    def lines(block: Block | None) -> list[str]:
        written = []
        for own in blocks.get(block, []):
            texts = [_spelt(value, names) for value in own.operands]
            if own.expression == CHOICE:
                texts[1:] = [_arm(value, names, iter(range(_MOST_IN_ARM))) for value in own.operands[1:]]
            written += [f"{line}  # {own.place}" for line in own.write(names[own], texts, listing)]
        return written

    listing = Listing(lines, frozenset(view for own in names for view in own.views))
    return "\n".join(lines(None)) + "\n", {name: own.data for own, name in names.items() if own.data is not None}
