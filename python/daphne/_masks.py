"""Whether a matrix is a mask or holds positions.

The script cannot tell, since DaphneDSL gives a comparison its operands' type. So this is followed while tracing. What a
loop's variable may be is known only after its body, so an answer is asked for when the script is written.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable
from typing import TypeAlias


class Role(enum.Enum):
    MASK = enum.auto()
    POSITIONS = enum.auto()
    # A constant 0 or 1, such as a loop starts from. It is a mask among masks.
    BIT = enum.auto()
    # From a file or a frame: a mask if it turns out to be of booleans.
    BY_TYPE = enum.auto()


Roles: TypeAlias = frozenset[Role]
Rule: TypeAlias = Callable[..., Roles]
MASK, POSITIONS, BIT, BY_TYPE = (frozenset([role]) for role in Role)
_numbers = itertools.count()


def either(*sources: Roles) -> Roles:
    """Of the arms of a branch, or the iterations of a loop."""
    return frozenset().union(*sources)


def promoted(left: Roles, right: Roles) -> Roles:
    """Of cells from both, which NumPy makes numbers if either's are."""

    def pair(roles: Roles) -> Roles:
        return POSITIONS if Role.POSITIONS in roles else roles - BIT or BIT

    return either(*(pair(frozenset(roles)) for roles in itertools.product(left, right)))


def both(left: Roles, right: Roles) -> Roles:
    """Of a sum or a product, which NumPy keeps boolean if both operands are."""
    return either(*(MASK if roles == (Role.MASK, Role.MASK) else POSITIONS for roles in itertools.product(left, right)))


def of_columns(frame: Roles) -> Roles:
    return frozenset(role if role is Role.MASK else Role.BY_TYPE for role in frame)


class Pending:
    """It depends on a loop's variable, whose body adds to its sources."""

    def __init__(self, rule: Rule, *sources: Meaning) -> None:
        self.rule, self.sources, self.number = rule, list(sources), next(_numbers)


Meaning: TypeAlias = Roles | Pending


def derived(rule: Rule, *sources: Meaning) -> Meaning:
    return Pending(rule, *sources) if any(isinstance(own, Pending) for own in sources) else rule(*sources)


def roles(meaning: Meaning) -> Roles:
    """All that it may be, in any branch and iteration."""
    if not isinstance(meaning, Pending):
        return meaning
    known: dict[Pending, Roles] = {}
    unseen: list[Meaning] = [meaning]
    while unseen:
        if isinstance(own := unseen.pop(), Pending) and own not in known:
            known[own] = frozenset()
            unseen += own.sources
    order, before = sorted(known, key=lambda own: own.number), None
    while known != before:
        before = dict(known)
        for own in order:
            known[own] = own.rule(*(known[of] if isinstance(of, Pending) else of for of in own.sources))
    return known[meaning]
