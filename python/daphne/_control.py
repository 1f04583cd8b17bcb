"""Branches and loops. Each callback is called once, with values that stand for those of the running script."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from ._program import Block, Operation, Value, check_visible, tracing
from .operator.nodes.matrix import Matrix
from .operator.nodes.scalar import Scalar
from .operator.operation_node import Lazy, lazy

Callback: TypeAlias = Callable[..., Any]
Lines: TypeAlias = Callable[[Block], list[str]]


def results_of(returned: Any) -> tuple[Lazy, ...]:
    return tuple(map(lazy, returned if isinstance(returned, tuple | list) else [returned]))


def _values(nodes: Iterable[Lazy]) -> list[Value]:
    values = [node._value for node in nodes]
    check_visible(values)
    return values


def _kinds(nodes: Iterable[Lazy]) -> str:
    return f"({', '.join(type(node).__name__ for node in nodes)})"


def _condition(returned: Any) -> Value:
    results = results_of(returned)
    if len(results) != 1 or not isinstance(results[0], Scalar | Matrix):
        raise TypeError(f"a condition must be one Scalar, not {_kinds(results)}")
    return _values(results)[0]


def _assignments(name: str, texts: Sequence[str]) -> list[str]:
    return [f"{name}_{position} = {text};" for position, text in enumerate(texts)]


def _like(nodes: Sequence[Lazy], operation: Operation) -> tuple[Lazy, ...]:
    return tuple(type(node)(Value(operation, f"_{position}")) for position, node in enumerate(nodes))


def _trace(callback: Callback, arguments: Sequence[Lazy]) -> tuple[Block, tuple[Lazy, ...], list[Value]]:
    with tracing() as block:
        results = results_of(callback(*map(lazy, arguments)))
        return block, results, _values(results)


def branch(inputs: Iterable[Any], test: Callback, then: Callback, otherwise: Callback | None) -> tuple[Lazy, ...]:
    given, condition = results_of(list(inputs)), _condition(test())
    first, results, chosen = _trace(then, given)
    second, others, rejected = _trace(otherwise or (lambda *same: same), given)
    if _kinds(results) != _kinds(others):
        raise TypeError(f"both branches must give the same kinds, but give {_kinds(results)} and {_kinds(others)}")
    count = len(results)

    def write(name: str, texts: Sequence[str], lines: Lines) -> list[str]:
        # A variable outlives a branch only if it was there before.
        return [
            *_assignments(name, ["0"] * count),
            f"if ({texts[-1]}) {{",
            *lines(first),
            *_assignments(name, texts[:count]),
            "} else {",
            *lines(second),
            *_assignments(name, texts[count:-1]),
            "}",
        ]

    return _like(results, Operation(write, [*chosen, *rejected, condition]))


class _Loop:
    """Its variables belong to an operation of their own, which is there before its blocks are traced."""

    def __init__(self, inputs: Iterable[Any]) -> None:
        self.given = results_of(list(inputs))
        self.state = Operation(lambda name, texts, _: _assignments(name, texts), _values(self.given))

    def variables(self) -> tuple[Lazy, ...]:
        """As they are at this point of the open block, so that they are of no use outside it."""
        states = _values(_like(self.given, self.state))
        return _like(self.given, Operation(lambda name, texts, _: _assignments(name, texts), states))

    def body(self, callback: Callback, *counter: Lazy) -> tuple[Block, Operation]:
        """With its last operation, which sets the variables."""
        with tracing() as block:
            counters = [Scalar._of("{}", own) for own in counter]
            results = results_of(callback(*self.variables(), *counters))
            if _kinds(results) != _kinds(self.given):
                raise TypeError(f"a loop's body must give {_kinds(self.given)} as it takes, not {_kinds(results)}")
            operands = [Value(self.state), *_values(results)]
            return block, Operation(lambda _, texts, __: _assignments(texts[0], texts[1:]), operands)

    def results(
        self, write: Callable[[Sequence[str], Lines], list[str]], operands: Sequence[Value]
    ) -> tuple[Lazy, ...]:
        states = _values(_like(self.given, self.state))

        def whole(name: str, texts: Sequence[str], lines: Lines) -> list[str]:
            return [*write(texts[len(states) :], lines), *_assignments(name, texts[: len(states)])]

        return _like(self.given, Operation(whole, [*states, *operands]))


def count(inputs: Iterable[Any], callback: Callback, bounds: Sequence[Any]) -> tuple[Lazy, ...]:
    limits, loop = _values(results_of(list(bounds))), _Loop(inputs)
    counter = Value(loop.state, "_i")
    block, last = loop.body(callback, Scalar(counter))
    return loop.results(
        lambda texts, lines: [f"for ({texts[1]} in {':'.join(texts[2:])}) {{", *lines(block), "}"],
        [Value(last), counter, *limits],
    )


def repeat(inputs: Iterable[Any], test: Callback, callback: Callback, tests_first: bool) -> tuple[Lazy, ...]:
    loop = _Loop(inputs)
    with tracing() as testing:
        condition = _condition(test(*loop.variables()))
    block, last = loop.body(callback)

    def write(texts: Sequence[str], lines: Lines) -> list[str]:
        check = [*lines(testing), f"if (!{texts[0]}) break;"]
        return ["while (true) {", *(check + lines(block) if tests_first else lines(block) + check), "}"]

    return loop.results(write, [condition, Value(last)])
