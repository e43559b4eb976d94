import numpy as np
import pytest

import tape


def test_a_view_names_its_base_and_does_not_own_its_data():
    x = tape.tensor(np.ones((200, 200))) * 2
    view = x[1:].T[0]
    assert (x.base is None, x.flags.owndata, x.flags["O"]) == (True, True, True)
    assert (view.base is x, view.flags.owndata) == (True, False)


@pytest.mark.parametrize("call", ["x[0] = 5", "x += 1", "x[1:][0] = 5", "np.exp(x, out=x)"])
def test_a_locked_tensor_refuses_writes_until_it_is_unlocked(call):
    with tape.Tape() as t:
        source = t.watch(np.ones(3))
        x = source.copy()
        x.flags.writeable = False
        assert not x.flags["W"]
        with pytest.raises(ValueError, match="read-only"):
            exec(call, {"np": np, "x": x})
        total = x.sum()
        x.setflags(write=True)
        exec(call, {"np": np, "x": x})
    assert x.sum() > 3
    np.testing.assert_array_equal(t.gradient(total, source), [1, 1, 1])


def test_a_locked_view_leaves_its_base_writeable_and_follows_it():
    x = tape.tensor(np.zeros(3))
    view = x[1:]
    view.setflags(write=False)
    x[1] = 4
    np.testing.assert_array_equal(view, [4, 0])
    with pytest.raises(ValueError, match="read-only"):
        view[...] = 1
    view.setflags(write=True)
    view[1] = 5
    np.testing.assert_array_equal(x, [0, 4, 5])


def test_a_shape_cannot_be_set_under_a_view():
    x = tape.tensor(np.zeros(4))
    view = x[2:]
    with pytest.raises(tape.TapeError, match="reshape"):
        x.shape = (2, 2)
    del view
    x.shape = (2, 2)
    assert (x + 1).shape == (2, 2)


def test_a_source_keeps_its_shape():
    with tape.Tape() as t:
        for x in (t.watch(np.ones(4)), tape.Variable(np.ones(4))):
            with pytest.raises(tape.TapeError, match="reshape"):
                x.shape = (2, 2)
            with pytest.raises(tape.TapeError, match="resize"):
                x.resize(5)


def test_a_shape_that_needs_a_copy_is_refused():
    with pytest.raises(AttributeError, match="Incompatible shape"):
        tape.tensor(np.ones((2, 3))).T.shape = 6


def test_resizing_keeps_the_memory_order():
    expected = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    x = tape.tensor(expected)
    for array in (x, expected):
        array.resize((3, 3), refcheck=False)
    np.testing.assert_array_equal(x, expected)
