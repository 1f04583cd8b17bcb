"""Branches, loops and functions. Each callback is called once, with values that stand for those of the running script."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from . import _effects, _masks
from ._facts import Facts
from ._program import Block, Listing, Operation, Value, check_visible, inside, open_blocks
from .operator.nodes.matrix import Matrix
from .operator.nodes.scalar import Scalar
from .operator.operation_node import Effect, Lazy, OperationNode, lazy

Callback: TypeAlias = Callable[..., Any]
Results: TypeAlias = tuple[OperationNode, ...]


@contextlib.contextmanager
def _tracing() -> Iterator[Block]:
    block = Block()
    with inside(block), _effects.gathering(block.effects):
        yield block


def _returned(returned: Any) -> list[Lazy | None]:
    """`None` stands for an effect, which is also what its `compute` gives."""
    items = [] if returned is None else returned if isinstance(returned, tuple | list) else [returned]
    for item in items:
        if isinstance(item, Effect):
            item._join_callback()
    return [None if item is None or isinstance(item, Effect) else lazy(item) for item in items]


def _nodes(returned: Iterable[Lazy | None]) -> list[Lazy]:
    return [item for item in returned if item is not None]


def _values(nodes: Iterable[Lazy]) -> list[Value]:
    values = [node._value for node in nodes]
    check_visible(values)
    return values


def _kinds(nodes: Iterable[Lazy]) -> str:
    return f"({', '.join(type(node).__name__ for node in nodes)})"


def _condition(returned: Any) -> Value:
    results = _nodes(_returned(returned))
    if len(results) != 1 or not isinstance(results[0], Scalar | Matrix):
        raise TypeError(f"a condition must be one Scalar, not {_kinds(results)}")
    return _values(results)[0]


def _assignments(name: str, texts: Sequence[str], _: Listing | None = None) -> list[str]:
    return [f"{name}_{position} = {text};" for position, text in enumerate(texts)]


def _like(nodes: Sequence[Lazy], operation: Operation) -> list[Lazy]:
    return [type(node)(Value(operation, f"_{position}"), node._facts) for position, node in enumerate(nodes)]


def _results(nodes: Sequence[Lazy], operation: Operation, returned: Sequence[Lazy | None] = ()) -> Results:
    """An effect has its place where `returned` has one. It is also the result if there is no other to compute."""
    results = _like(nodes, operation)
    if not operation.effects and len(returned) <= len(nodes):
        return tuple(results)
    effect, remaining = Effect(operation), iter(results)
    return tuple(effect if item is None else next(remaining) for item in returned or results or [None])


def _merged(first: Facts, second: Facts) -> Facts:
    origins = [own for own in (first.origin, second.origin) if own and own.operation.block in open_blocks()]
    return Facts(
        _masks.derived(_masks.either, first.meaning, second.meaning),
        origin=origins[0] if origins else None,
        form=max(first.form, second.form),
        may_be_reshaped=first.may_be_reshaped or second.may_be_reshaped,
        size=first.size if first.size == second.size else (None, None),
        views=first.views or second.views,
    )


def call(callback: Callback, arguments: Sequence[Lazy]) -> Results:
    with _effects.gathering() as effects:
        returned = _returned(callback(*arguments))
        # A branch or a loop around it sees to its effects.
        own = list(effects) if open_blocks()[-1] is None else []
    nodes = _nodes(returned)
    if not own and len(nodes) == len(returned):
        return tuple(nodes)
    variables = [node._with(literal=None) for node in nodes]
    return _results(variables, Operation(_assignments, _values(nodes), effects=own), returned)


def _arm(callback: Callback, arguments: Sequence[Lazy]) -> tuple[Block, list[Lazy | None], list[Value]]:
    with _tracing() as block:
        returned = _returned(callback(*map(lazy, arguments)))
        return block, returned, _values(_nodes(returned))


def branch(given: Sequence[Lazy], test: Callback, then: Callback, otherwise: Callback | None) -> Results:
    with _effects.gathering() as effects:
        condition, before = _condition(test()), list(effects)
    first, returned, chosen = _arm(then, given)
    # An arm that only prints or writes needs no values from the other.
    second, instead, rejected = _arm(otherwise or (lambda *same: same if chosen else ()), given)
    results, others = _nodes(returned), _nodes(instead)
    if _kinds(results) != _kinds(others):
        raise TypeError(f"both branches must give the same kinds, but give {_kinds(results)} and {_kinds(others)}")
    count = len(results)

    def write(name: str, texts: Sequence[str], listing: Listing) -> list[str]:
        # A variable outlives a branch only if it was there before.
        return [
            *_assignments(name, ["0"] * count),
            f"if ({texts[-1]}) {{",
            *listing.lines(first),
            *_assignments(name, texts[:count]),
            "} else {",
            *listing.lines(second),
            *_assignments(name, texts[count:-1]),
            "}",
        ]

    merged = [type(a)(a._value, _merged(a._facts, b._facts)) for a, b in zip(results, others, strict=True)]
    operation = Operation(write, [*chosen, *rejected, condition], effects=[*before, *first.effects, *second.effects])
    return _results(merged, operation, returned if len(returned) == len(instead) else ())


class _Loop:
    """Its variables belong to an operation of their own, which is there before its blocks are traced."""

    def __init__(self, given: Sequence[Lazy]) -> None:
        self.state = Operation(_assignments, _values(given))
        self.meanings = [_masks.Pending(_masks.either, node._facts.meaning) for node in given]
        self.carried = [
            type(node)(node._value, Facts(meaning, may_be_reshaped=True))._like(node, "origin", "form", "views")
            for node, meaning in zip(given, self.meanings, strict=True)
        ]
        self.effects: list[Operation] = []

    def variables(self) -> list[Lazy]:
        """As they are at this point of the open block, so that they are of no use outside it."""
        return _like(self.carried, Operation(_assignments, _values(_like(self.carried, self.state))))

    def body(self, callback: Callback, *counter: Lazy) -> tuple[Block, Operation]:
        """With its last operation, which sets the variables."""
        with _tracing() as block:
            counters = [Scalar._of("{}", own) for own in counter]
            results = _nodes(_returned(callback(*self.variables(), *counters)))
            if _kinds(results) != _kinds(self.carried):
                raise TypeError(f"a loop's body must give {_kinds(self.carried)} as it takes, not {_kinds(results)}")
            for meaning, result in zip(self.meanings, results, strict=True):
                meaning.sources.append(result._facts.meaning)
            self.effects += block.effects
            operands = [Value(self.state), *_values(results)]
            return block, Operation(lambda _, texts, __: _assignments(texts[0], texts[1:]), operands)

    def results(
        self, write: Callable[[Sequence[str], Listing], list[str]], operands: Sequence[Value], runs_once: bool
    ) -> Results:
        """If it `runs_once` at least, no result is the value that it started from."""
        states = _values(_like(self.carried, self.state))

        def whole(name: str, texts: Sequence[str], listing: Listing) -> list[str]:
            return [*write(texts[len(states) :], listing), *_assignments(name, texts[: len(states)])]

        nodes = [
            node._with(meaning=meaning.sources[-1]) if runs_once else node
            for node, meaning in zip(self.carried, self.meanings, strict=True)
        ]
        return _results(nodes, Operation(whole, [*states, *operands], effects=self.effects))


def count(given: Sequence[Lazy], callback: Callback, bounds: Sequence[Any]) -> Results:
    limits, loop = _values(map(lazy, bounds)), _Loop(given)
    counter = Value(loop.state, "_i")
    block, last = loop.body(callback, Scalar(counter))
    return loop.results(
        lambda texts, listing: [f"for ({texts[1]} in {':'.join(texts[2:])}) {{", *listing.lines(block), "}"],
        [Value(last), counter, *limits],
        # Without a step it counts towards its end.
        runs_once=len(limits) == 2,
    )


def repeat(given: Sequence[Lazy], test: Callback, callback: Callback, tests_first: bool) -> Results:
    loop = _Loop(given)
    with _tracing() as testing:
        condition = _condition(test(*loop.variables()))
    loop.effects += testing.effects
    block, last = loop.body(callback)

    def write(texts: Sequence[str], listing: Listing) -> list[str]:
        check, body = [*listing.lines(testing), f"if (!{texts[0]}) break;"], listing.lines(block)
        return ["while (true) {", *(check + body if tests_first else body + check), "}"]

    return loop.results(write, [condition, Value(last)], runs_once=not tests_first)
