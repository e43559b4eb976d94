"""The walker: what it finds, what it sees change, and what it puts back."""

import collections
import dataclasses

import numpy as np
import pytest

import tape
from tape.core.checks.checksums import checksum
from tape.state import walk
from tape.state.snapshot import Snapshot
from tests.compiler.common import Slotted

TOTAL = 0


class Model:
    def __init__(self):
        self.u, self.unused = np.zeros(2), 0


def test_changes_of_every_kind_are_listed_and_put_back():
    model, slotted, cell = Model(), Slotted(1), 1
    items, table = [1, 2], collections.OrderedDict(a=1, b=2)

    def step():
        global TOTAL
        nonlocal cell
        TOTAL, cell, slotted.n, model.new = 5, 5, 5, 5
        model.u[0] = items[0] = 5
        items.pop()
        table["c"] = table.pop("a")

    state = Snapshot([step])
    assert "model.unused" not in [slot.name for slot in state.slots]
    assert not state.changed()
    step()
    names = {record.name for record in state.changed()}
    assert names >= {"TOTAL", "cell", "slotted.n", "model.new", "model.u", "items[0]", "table"}
    state.restore()
    assert not state.changed()
    assert (TOTAL, cell, slotted.n, items, list(model.u)) == (0, 1, 1, [1, 2], [0, 0])
    assert list(table.items()) == [("a", 1), ("b", 2)]
    assert not hasattr(model, "new")


def gradient_after(change, read):
    scaled = tape.custom_gradient(lambda x: (x * read(), lambda dy: (dy * read(),)))
    return tape.grad(lambda x: (scaled(x), change())[0])(1.0)


@pytest.mark.parametrize(("count", "size"), [(1, 100_000), (100, 2)])
def test_a_pullback_sees_a_small_change_in_any_array(count, size):
    factors = [np.r_[1e20, np.ones(size - 1)] for _ in range(count)]
    assert gradient_after(lambda: None, lambda: factors[-1][1]) == 1
    with pytest.raises(tape.TapeError, match="has changed since"):
        gradient_after(lambda: factors[-1].put(1, 9.0), lambda: factors[-1][1])


def test_a_pullback_sees_a_rebound_attribute_or_item():
    slotted, table = Slotted(1.0), {"k": [1.0]}
    with pytest.raises(tape.TapeError, match=r"`slotted\.n`"):
        gradient_after(lambda: setattr(slotted, "n", 2.0), lambda: slotted.n)
    with pytest.raises(tape.TapeError, match="has changed since"):
        gradient_after(lambda: table["k"].insert(0, 2.0), lambda: table["k"][0])


def test_a_pullback_that_reaches_too_much_raises(monkeypatch):
    monkeypatch.setattr(walk, "MOST_OBJECTS", 50)
    rows = [[1.0] for _ in range(100)]
    with pytest.raises(tape.TapeError, match="too many objects"):
        gradient_after(lambda: None, lambda: rows[-1][0])


def test_pullbacks_may_keep_a_stack_and_count_their_calls():
    stack, counts, calls = [], {"calls": 0}, 0

    @tape.custom_gradient
    def square(x):
        def pullback(dy):
            nonlocal calls
            calls += 1
            counts["calls"] += 1
            return (2 * stack.pop() * dy,)

        stack.append(x)
        return x * x, pullback

    assert tape.grad(lambda x: square(square(square(x))))(2.0) == 8 * 2**7
    assert calls == counts["calls"] == 3


def test_recompute_sees_a_small_change_beside_a_large_element():
    weights = np.r_[np.full(512, 1e20), np.ones(99_488)]

    def f(x):
        y = tape.recompute(lambda x: x * weights)(x)
        weights[512] = 9.0
        return y[512]

    with pytest.raises(tape.TapeError, match="did not do the same"):
        tape.grad(f)(1.0)


@pytest.mark.parametrize("through_array", [False, True])
def test_recompute_uses_the_state_that_it_first_had(through_array):
    def f(x):
        total, position = 0, np.zeros(1, int)

        def pick(x):
            return x[int(position[0]) if through_array else k :][0]

        for k in range(3):
            position[0] = k
            total = total + (k + 1) * tape.recompute(pick)(x)
        return total

    assert list(tape.grad(f)(np.zeros(3))) == [1, 2, 3]


def test_iterate_uses_the_state_that_it_first_had_and_leaves_the_present_one():
    where = Slotted(0)
    _, pull = tape.vjp(
        lambda x: tape.iterate(lambda i, x: x + x[where.n :][0], x, 2)[0], np.zeros(2)
    )
    where.n = 1
    assert (list(pull(1.0)[0]), where.n) == ([4, 0], 1)


def test_a_pullback_ignores_a_field_that_it_does_not_read():
    # A generated `__eq__` names every field, and a pullback might call it.
    model = dataclasses.make_dataclass("Model", ["k", "time"], eq=False)(2.0, 0.0)
    assert gradient_after(lambda: setattr(model, "time", 1.0), lambda: model.k) == 2


@pytest.mark.parametrize("style", ["index", "last", "key"])
def test_a_pullback_sees_a_container_without_what_was_added_later(style):
    slopes = {} if style == "key" else []

    @tape.custom_gradient
    def sine(x):
        place = -1 if style == "last" else len(slopes)
        if style == "key":
            slopes[place] = np.cos(x)
        else:
            slopes.append(np.cos(x))
        return np.sin(x), lambda dy: (dy * slopes[place],)

    assert tape.grad(lambda x: sine(sine(x)))(1.0) == pytest.approx(np.cos(1) * np.cos(np.sin(1)))
    assert [slopes[0], slopes[1]] == pytest.approx([np.cos(1), np.cos(np.sin(1))])


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128, np.int8])
def test_a_checksum_notices_any_bit_and_any_order(dtype):
    x = (np.arange(100_003) % 100 + 1).astype(dtype)
    shifted = np.r_[x[:1], x][1:]
    assert checksum([shifted]) == checksum([x])
    variants = [x, -x, 2 * x, x[::-1], np.roll(x, 4), x * np.where(x < 3, -1, 1).astype(dtype)]
    for place in (0, 7, 4001, -1):
        for bit in range(8):
            variants.append(x.copy())
            variants[-1].view(np.uint8)[place] ^= 1 << bit
    assert len({checksum([v]) for v in variants}) == len(variants)
