"""Every row of the op table: against NumPy for values, and finite differences for derivatives."""

import random
import re

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import tape
import tape.numpy as tnp
from tape.core.containers import nest
from tape.core.op import Kind
from tape.core.operation import PRIMITIVES
from tape.ops.dispatch import FUNCTIONS
from tape.testing import check_gradients
from tests.op_table import ROWS
from tests.op_table.rows import Picker
from tests.op_table.samples import Sample, assert_close, dtypes, inexact
from tests.scipy import test_parameters, test_signal, test_structured

# The shape or dtype of these functions' results depends on values, so vmap refuses them.
VALUE_DEPENDENT = r"emath\.|real_if_close|trim_zeros|scipy.linalg.eigvalsh by value"
LOOPS = {"rolled_loop", "rolled_loop_gradient"}  # tests/compiler/loops/ has their tables


def for_each_row(examples):
    def decorate(check):
        @pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
        @settings(max_examples=examples)
        @given(random=st.randoms())
        def test(row, random):  # Hypothesis parses this again for each row, so it is short
            check(row, random)

        return test

    return decorate


def assert_is_numpys(row, sample, dtype):
    arrays = [x.copy("K") for x in sample.arrays]
    expected = sample.call(row.reference or row.f, *arrays)
    with tape.Tape() as t:
        tensors = t.watch(sample.arrays)
        result = sample.call(row.f, *tensors)
    assert isinstance(result, tuple | list) == isinstance(expected, tuple | list)
    assert getattr(result, "_fields", None) == getattr(expected, "_fields", None)
    for ours, theirs in zip(nest.leaves(result), nest.leaves(expected), strict=True):
        if not isinstance(theirs, np.ndarray | np.generic):
            assert ours == theirs
            continue
        assert_close(ours, theirs, dtype)
        assert tnp.isscalar(ours) == np.isscalar(theirs)
        if theirs.size > 1:
            for tensor, array in zip(tensors, arrays, strict=True):
                assert np.shares_memory(ours, tensor) == np.shares_memory(theirs, array)
            if row.same_layout and theirs.flags.forc:
                assert (ours.flags["C"], ours.flags["F"]) == (theirs.flags["C"], theirs.flags["F"])
    for tensor, array in zip(tensors, arrays, strict=True):
        assert_close(tensor, array, dtype)  # what the call wrote to its arguments, if anything


def pull_back(f, arrays):
    y, pullback = tape.vjp(f, *arrays)
    return pullback([np.cos(np.arange(part.size)).reshape(part.shape) for part in y])


@for_each_row(examples=settings().max_examples // 2)
def test_row(row, random):
    """Every example has a real call, a complex one if it can, and one in single precision."""
    pick = Picker(random)
    doubles = dtypes(row)[: 1 + row.complex]
    single = pick.choice(*dtypes(row)[len(doubles) :])
    to_second_order = pick.choice(*reversed(doubles), None)  # which takes most of the time
    for dtype in [*doubles, single]:
        check_call(row, Sample.draw(row, pick, dtype), dtype, 1 + (dtype is to_second_order))


def check_call(row, sample, dtype, order):
    note((dtype, sample))

    def f(*arrays):
        is_plain = not any(isinstance(x, tape.Tensor) for x in arrays)
        return inexact(sample.call((is_plain and row.reference) or row.f, *arrays))

    assert_is_numpys(row, sample, dtype)
    if np.finfo(dtype).bits == 64:
        check_gradients(f, *sample.arrays, order=order)
        return
    doubles = [x.astype(np.promote_types(x.dtype, float)) for x in sample.arrays]
    for x, ours, exact in zip(
        doubles, pull_back(f, sample.arrays), pull_back(f, doubles), strict=True
    ):
        assert ours.itemsize * 2 == x.itemsize
        np.testing.assert_allclose(ours, exact, rtol=2e-3, atol=2e-3 * np.abs(exact).max(initial=1))


def real_inner(xs, ys):
    return sum(np.vdot(x, y).real for x, y in zip(xs, ys, strict=True))


@for_each_row(examples=max(settings().max_examples // 3, 2))
def test_batching_and_transposes(row, random):
    pick = Picker(random)
    dtype = pick.choice(*dtypes(row)[: 1 + row.complex])
    sample = Sample.draw(row, pick, dtype)
    note((dtype, sample))
    rng = np.random.default_rng(0)

    def f(*arrays):
        return inexact(sample.call(row.f, *arrays))

    def noise(x, count):
        values = rng.uniform(0.5, 1, (count, *x.shape))
        return values * np.exp(3j * values) if x.dtype.kind == "c" else values

    y, pullback = tape.vjp(f, *sample.arrays)
    if not y:
        return
    tangents, weights = [noise(x, 2) for x in sample.arrays], [noise(part, 2) for part in y]
    pushed = tape.vmap(lambda *t: tape.jvp(f, sample.arrays, t)[1])(*tangents)
    pulled = tape.vmap(pullback)(weights)
    for k in range(2):
        forward = real_inner([w[k] for w in weights], [t[k] for t in pushed])
        reverse = real_inner([g[k] for g in pulled], [t[k] for t in tangents])
        once = real_inner(pullback([w[k] for w in weights]), [t[k] for t in tangents])
        np.testing.assert_allclose([forward, reverse], once, rtol=1e-8, atol=1e-9)

    # Examples that differ, but too little to leave the row's domain or change a result's shape.
    mapped = [k == 0 or pick.bool() for k in range(len(sample.arrays))]
    others = [np.asarray(x * (1 + 1e-6 * m)) for x, m in zip(sample.arrays, mapped, strict=True)]
    pairs = zip(sample.arrays, others, mapped, strict=True)
    batches = [np.stack([a, b]) if m else a for a, b, m in pairs]
    if re.match(VALUE_DEPENDENT, row.id):
        return
    on_batches = tape.vmap(lambda *xs: f(*(x[...] for x in xs)), [0 if m else None for m in mapped])
    results, pull_batches = tape.vjp(on_batches, *batches)
    gradients = []
    for k, arrays in enumerate([sample.arrays, others]):
        y, pullback = tape.vjp(f, *arrays)
        gradients.append(pullback([w[k] for w in weights]))
        for ours, expected in zip(results, y, strict=True):
            assert_close(ours[k], expected, dtype)
    for ours, m, *each in zip(pull_batches(weights), mapped, *gradients, strict=True):
        expected = np.stack(each) if m else sum(each)
        np.testing.assert_allclose(ours, expected, atol=1e-8 * np.abs(expected).max(initial=1))


def test_every_function_has_a_row():
    covered = {f for row in ROWS for f in (row.f, row.reference, *row.covers)}
    covered.add(vars(np).get("in1d"))  # it warns, so tests/ops/protocols/test_deprecated.py has it
    covered |= {np.asmatrix, np.bmat, np.rec.array, np.rec.fromarrays, np.rec.fromrecords}
    # Those give other kinds of array, so tests/interop/test_subclasses.py has them.
    calls = [*test_parameters.CALLS, *test_signal.CALLS, *test_signal.FFTPACK_CALLS]
    calls += test_structured.CALLS
    called = {*re.findall(r"\w+", " ".join(calls)), "_riemann_zeta"}  # which is `zeta(x)`
    for f in FUNCTIONS:  # Some of SciPy's are in tables of calls instead.
        if f.__name__ in called and not str(getattr(f, "__module__", "")).startswith("numpy"):
            covered.add(f)
    assert sorted(f.__name__ for f in FUNCTIONS if f not in covered) == []


def primitives_reached(row):
    """The names of those that a row runs, or that its gradient does."""
    reached = set()
    for seed, dtype in enumerate(dtypes(row)[: 1 + row.complex] * 3):
        sample = Sample.draw(row, Picker(random.Random(seed)), dtype)
        with tape.Tape() as t:
            tensors = t.watch(sample.arrays)
            kept = pull_back(
                lambda *xs, s=sample: [y * y for y in inexact(s.call(row.f, *xs))], tensors
            )
            kept = kept, sample.call(row.f, *tensors)
        reached |= {op.name for op, *_ in t._recorder.calls()}
    return reached


def test_every_differentiable_primitive_is_reached_by_a_row():
    reached = set().union(*map(primitives_reached, ROWS))
    wanted = {name for name, p in PRIMITIVES.items() if p.op.kind is not Kind.CONSTANT}
    assert sorted(wanted - LOOPS - reached) == []
