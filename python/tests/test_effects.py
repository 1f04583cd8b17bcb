"""Printing and writing inside callbacks happen in order, and once."""

import pytest

WAYS = {
    "dropped": lambda effect, value: value,
    "computed": lambda effect, value: effect.compute() or value,
    "returned": lambda effect, value: (value, effect),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_kind_of_callback(dc, capsys, way):
    def step(n, *_):
        n.print()
        return WAYS[way]((n * 10).print(), n + 1)

    for build, printed in [
        (lambda: dc.for_loop([1], step, 1, 2), "1 10 2 20"),
        (lambda: dc.while_loop([1], lambda n: WAYS[way]((-n).print(), n < 2), step), "-1 1 10 -2"),
        (lambda: dc.do_while_loop([1], lambda n: n < 0, step), "1 10"),
        (lambda: dc.cond([1], lambda: True, step), "1 10"),
        (lambda: dc.cond([1], lambda: False, step), ""),
        (lambda: dc.function(step)(1), "1 10"),
        (lambda: dc.for_loop([1], dc.function(step), 1, 2), "1 10 2 20"),
        (lambda: dc.function(lambda n: dc.function(step)(n) and 7)(1), "1 10"),
        (lambda: dc.for_loop([5], lambda n, i: dc.for_loop([i], step, 1, 1) and n, 1, 2), "1 10 2 20"),
    ]:
        build()[0].compute()
        assert capsys.readouterr().out.split() == printed.split()


def test_a_callback_may_have_only_effects(dc, capsys):
    def show_if_odd(i):
        dc.cond([i], lambda: i % 2 == 1, lambda own: own.print())

    dc.for_loop([], show_if_odd, 1, 4)[0].compute()
    greeting = dc.seq(7, 7).sum().print()
    dc.for_loop([], lambda _: greeting, 1, 2)[0].compute()
    assert capsys.readouterr().out.split() == ["1", "3", "7", "7"]


def test_writes_happen_only_when_computed(dc, tmp_path, capsys):
    def step(x, i):
        x.write(tmp_path / "last.csv")
        i.print()
        return x.rbind(x + 1)

    (grown,) = dc.for_loop([dc.fill(41, 1, 1)], step, 1, 2)
    assert grown.shape == (4, 1) and "Matrix" in repr(grown)
    assert not (tmp_path / "last.csv").exists() and capsys.readouterr().out == ""
    grown.compute()
    assert (tmp_path / "last.csv").read_text().split() == ["41", "42"]
