"""The order in which to contract operands: the cheapest that is found whose intermediates fit in memory.

A set of indices, or of operands, is the bits of an integer.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

# Each step takes the operands at these positions, and appends its result to the others.
Path: TypeAlias = list[tuple[int, ...]]
# The full search takes 3^n steps.
MOST_SEARCHED = 10
GREEDY_TRIES = 32
# Of a kernel.
MOST_INDICES = 16
# In multiplications: storing a cell and reading it back, and calling a kernel.
CELL_COST, STEP_COST = 8, 20_000


def _union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


class _Network:
    def __init__(self, terms: Sequence[str], output: str, extents: Mapping[str, int], most_cells: int) -> None:
        bits = {letter: 1 << number for number, letter in enumerate(extents)}
        self.terms = [_union(map(bits.__getitem__, term)) for term in terms]
        self.output = _union(map(bits.__getitem__, output))
        self.size = functools.cache(lambda own: math.prod(n for letter, n in extents.items() if own & bits[letter]))
        self.most_cells = max(most_cells, *map(self.size, [self.output, *self.terms]))

    def cost(self, indices: int, kept: int, operands: int = 2) -> float:
        if self.size(kept) > self.most_cells or indices.bit_count() > MOST_INDICES:
            return math.inf
        return float(self.size(indices) * max(operands - 1, 1) + CELL_COST * self.size(kept) + STEP_COST)

    def step(self, terms: Sequence[int], positions: tuple[int, ...]) -> tuple[float, list[int]]:
        """With the terms that it leaves."""
        others = [term for position, term in enumerate(terms) if position not in positions]
        indices = _union(terms[position] for position in positions)
        kept = indices & _union([self.output, *others])
        return self.cost(indices, kept, len(positions)), [*others, kept]

    def total(self, path: Path) -> float:
        total, terms = 0.0, self.terms
        for positions in path:
            cost, terms = self.step(terms, positions)
            total += cost
        return total


def _optimal(network: _Network) -> Path:
    """Of all orders of pairs. An operand is first summed over the indices that only it has, where that pays."""
    count = len(network.terms)
    everything = (1 << count) - 1
    indices = [_union(term for n, term in enumerate(network.terms) if own >> n & 1) for own in range(everything + 1)]
    kept = [own & (indices[everything ^ subset] | network.output) for subset, own in enumerate(indices)]
    # For each subset and the indices of its result: the cost, and the steps, each as the subsets that it takes.
    best: dict[int, dict[int, tuple[float, list[tuple[int, ...]]]]] = {}
    for subset in range(1, everything + 1):
        if subset.bit_count() == 1:
            summed = network.cost(indices[subset], kept[subset])
            best[subset] = {kept[subset]: (summed, [(subset,)])}
            best[subset][indices[subset]] = (0.0, [])
            continue
        least, steps, left = math.inf, [], subset
        while (left := (left - 1) & subset) > subset ^ left:
            for (a, first), (b, second) in itertools.product(best[left].items(), best[subset ^ left].items()):
                if (before := first[0] + second[0]) < least > (cost := before + network.cost(a | b, kept[subset])):
                    least, steps = cost, [*first[1], *second[1], (left, subset ^ left)]
        best[subset] = {kept[subset]: (least, steps)}
    operands, path = [1 << number for number in range(count)], []
    for taken in best[everything][kept[everything]][1]:
        path.append(tuple(sorted(map(operands.index, taken))))
        operands = [*(own for own in operands if own not in taken), _union(taken)]
    return path or [tuple(range(count))]


def _greedy(network: _Network, chance: random.Random | None) -> Path:
    """Each step takes the pair that frees most memory. Once no pair fits, one kernel takes all the rest."""
    terms, path = network.terms, list[tuple[int, ...]]()
    weight, noise = (chance.choice([0.0, 0.5, 1.0]), chance.random()) if chance else (1.0, 0.0)
    for first in reversed(range(len(terms))):
        # Positions before `first` do not move.
        if (shorter := network.step(terms, (first,))[1])[-1] != terms[first]:
            terms = shorter
            path.append((first,))
    while len(terms) > 2:
        once, twice, thrice = network.output, 0, 0
        for term in terms:
            once, twice, thrice = once | term, twice | once & term, thrice | twice & term
        scores = []
        for (i, a), (j, b) in itertools.combinations(enumerate(terms), 2):
            kept = (a ^ b) & twice | a & b & thrice
            if network.cost(a | b, kept) < math.inf:
                growth = math.log(network.size(kept)) - weight * math.log(network.size(a) + network.size(b))
                scores.append((not a & b, growth + (chance.gauss(0, noise) if chance else 0), (i, j)))
        if not scores:
            break
        path.append(min(scores)[2])
        terms = network.step(terms, path[-1])[1]
    return [*path, tuple(range(len(terms)))]


def contraction_order(terms: Sequence[str], output: str, extents: Mapping[str, int], most_cells: int) -> Path:
    """No intermediate has more than `most_cells`, unless an operand or the result has as many."""
    if len(terms) == 1:
        return [(0,)]
    network = _Network(terms, output, extents, most_cells)
    paths = [_optimal(network)] if len(terms) <= MOST_SEARCHED else []
    paths.append(_greedy(network, None))
    # A fixed seed, since tuned kernels are only found again if the order is the same.
    chance, least = random.Random(0), min(map(network.total, paths))
    for tries in range(GREEDY_TRIES if len(terms) > MOST_SEARCHED else 0):
        # A try costs about as much as this many multiplications.
        if least < (tries + 1) * 2_000 * len(terms) ** 3:
            break
        paths.append(_greedy(network, chance))
        least = min(least, network.total(paths[-1]))
    return min(paths, key=network.total)
