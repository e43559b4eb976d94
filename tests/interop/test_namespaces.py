"""`tape.numpy` is NumPy while idle, and otherwise gives Tensors a way into every call."""

import collections.abc
import copy
import importlib
import inspect
import numbers
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
import tape.numpy as tnp
from tape import Tape, Tensor
from tape.testing import check_gradients


def run(source):
    subprocess.run([sys.executable, "-c", source], check=True, cwd=Path(__file__).parents[2])


# Names and imports


def test_namespaces_load_when_first_used():
    run("""
import sys, tape
heavy = "scipy", "numpy.random", "numpy.ma", "numpy.testing", "numpy.polynomial", "einops"
assert not {"tape.numpy", "tape.scipy", "tape.testing", "tape.array_api", *heavy} & set(sys.modules)
tape.numpy.zeros, tape.array_api.zeros
assert not set(heavy) & set(sys.modules)
tape.testing.check_gradients, tape.scipy.special.erf, tape.numpy.random.normal, tape.numpy.ma.array
assert not hasattr(tape, "nothing")
""")


def test_a_star_import_gives_every_name():
    exec("from numpy import *", theirs := {})
    exec("from tape.numpy import *", ours := {})
    assert set(ours) == set(theirs)
    assert ours["zeros"] is tnp.zeros
    assert set(dir(tnp)) >= set(dir(np))


@pytest.mark.parametrize(
    "name",
    """
    char ctypeslib dtypes emath exceptions fft lib lib.npyio lib.recfunctions lib.scimath
    lib.stride_tricks linalg ma ma.extras polynomial polynomial.chebyshev random rec strings testing
    typing
    """.split(),
)
def test_submodules_can_be_imported_and_have_every_name(name):
    ours = importlib.import_module(f"tape.numpy.{name}")
    theirs = np.emath if name == "emath" else importlib.import_module(f"numpy.{name}")
    assert ours is eval(f"tnp.{name}")
    assert ours is not theirs
    assert [n for n in dir(theirs) if n[0] != "_" and not hasattr(ours, n)] == []


def test_missing_names_fail_as_they_do_in_numpy():
    with pytest.raises(AttributeError, match="removed in the NumPy 2"):
        tnp.float_  # noqa: B018
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("tape.numpy.nothing")
    with pytest.raises(ImportError):
        from tape.numpy import nothing  # noqa: F401


def test_constants_classes_and_annotations_are_numpys():
    from tape.numpy.typing import NDArray

    assert (tnp.pi, tnp.newaxis, tnp.__version__) == (np.pi, None, np.__version__)
    assert tnp.dtype is np.dtype
    assert tnp.linalg.LinAlgError is np.linalg.LinAlgError
    assert tnp.ma.masked is np.ma.masked
    assert NDArray[tnp.float64] == np.typing.NDArray[np.float64]


# What is returned

PLAIN = np.array([1.0, 2.0, 4.0])


@pytest.mark.parametrize(
    "make",
    [
        lambda xp: xp.zeros(3),
        lambda xp: xp.ones((3, 2), xp.float32, order="F"),
        lambda xp: xp.full(3, 2j),
        lambda xp: xp.array(PLAIN),
        lambda xp: xp.asarray([1.0, 2.0]),
        lambda xp: xp.asarray(PLAIN, xp.float32),
        lambda xp: xp.float32(PLAIN),
        lambda xp: xp.linspace(0, 1, 3, retstep=True)[0],
        lambda xp: xp.meshgrid(PLAIN, PLAIN)[1],
        lambda xp: xp.mgrid[0:1:3j],
        lambda xp: xp.ogrid[0:1:3j, 0:2][0],
        lambda xp: xp.r_[PLAIN, 0],
        lambda xp: xp.zeros_like(PLAIN),
        lambda xp: xp.sin(PLAIN),
        lambda xp: xp.modf(PLAIN)[1],
        lambda xp: xp.add.outer(PLAIN, PLAIN),
        lambda xp: xp.tile(PLAIN, (2, 1)),
        lambda xp: xp.linalg.eigh(np.diag(PLAIN)).eigenvalues,
        lambda xp: xp.fft.fftfreq(4),
        lambda xp: xp.emath.sqrt(-PLAIN),
        lambda xp: xp.loadtxt(["1 2", "3 4"]),
        lambda xp: xp.fromiter(range(3), float),
    ],
)
def test_new_float_arrays_are_plain_while_idle_and_take_writes_while_recording(make):
    expected = make(np)
    assert type(make(tnp)) is np.ndarray
    with Tape() as t:
        x, made = t.watch(3.0), make(tnp)
        assert_array_equal(made.numpy(), expected, strict=True)
        assert made.flags.f_contiguous == expected.flags.f_contiguous
        made[0] = x
        total = made.real.sum()
    assert t.gradient(total, x) == expected[0].size


def test_a_bare_ndarray_takes_writes_while_recording():
    def f(x):
        made = tnp.ndarray((2,))
        made[:] = x
        return made.sum()

    assert tape.grad(f)(1.0) == 2
    assert type(tnp.ndarray((2,))) is np.ndarray


class Column:
    """Holds an array and lends it out, as a pandas Series does."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.array(self.values, dtype, copy=copy)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: tnp.asarray(a),
        lambda a: tnp.asarray(a=a, dtype=tnp.float64),
        lambda a: tnp.asarray(Column(a)),
        lambda a: tnp.atleast_2d(a),
        lambda a: tnp.reshape(a, (3, 1)),
        lambda a: tnp.split(a, 3)[0],
        lambda a: tnp.histogramdd(PLAIN[:, None], bins=[a])[1][0],
        lambda a: tnp.frombuffer(a.data),
        lambda a: tnp.ndarray(3, buffer=a),
        lambda a: tnp.negative(a, out=a),
        lambda a: tnp.negative(a, a),
    ],
)
def test_views_of_plain_arrays_stay_plain(view):
    a = PLAIN.copy()
    with Tape():
        result = view(a)
    assert type(result) is np.ndarray
    assert np.shares_memory(result, a)


def test_only_float_arrays_are_promoted_and_only_while_recording():
    with Tape():
        assert (
            type(tnp.arange(3)) is type(tnp.zeros(3, bool)) is type(tnp.array(["a"])) is np.ndarray
        )
        assert type(tnp.sqrt(2.0)) is type(tnp.sum(PLAIN)) is np.float64
        assert type(tnp.ma.masked_less(PLAIN, 2)) is np.ma.MaskedArray
        with tape.no_recording():
            assert type(tnp.zeros(3)) is np.ndarray


def test_a_tensor_argument_gives_a_tensor_while_idle():
    x = tape.tensor(2.0)
    for result in (tnp.array([x, 1]), tnp.sin([x]), tnp.hanning(tape.tensor(3))):
        assert isinstance(result, Tensor)


def test_idle_calls_add_at_most_two_python_frames():
    def frames(call):
        events = []
        sys.setprofile(lambda frame, event, arg: events.append(event))
        try:
            call()
        finally:
            sys.setprofile(None)
        return events.count("call")

    for name in ("sin", "sum", "zeros_like", "asarray"):
        ours, theirs = getattr(tnp, name), getattr(np, name)
        assert frames(lambda f=ours: f(PLAIN)) <= frames(lambda f=theirs: f(PLAIN)) + 2


# Ways in


@pytest.mark.parametrize(
    "f",
    [
        lambda xp, a, b: xp.array([[a, 0], (1, b)]),
        lambda xp, a, b: xp.asarray(a=[a, b]),
        lambda xp, a, b: xp.exp([[a], [b]]),
        lambda xp, a, b: xp.multiply((a, 1), [[b], [2]]),
        lambda xp, a, b: xp.multiply.reduce([a, b, a]),
        lambda xp, a, b: xp.subtract.outer([a, 1], [b, a]),
        lambda xp, a, b: xp.add.accumulate([a, b]),
        lambda xp, a, b: (xp.add.at(z := xp.zeros((2, 2)), ([0, 0], [1, 1]), [a, b]), z)[1],
        lambda xp, a, b: xp.mean([a, b * b]),
        lambda xp, a, b: xp.average([1, 2], weights=[a, b]),
        lambda xp, a, b: xp.concatenate([[a], PLAIN, (b,)]),
        lambda xp, a, b: xp.where([True, False], [a, 0], [0, b]),
        lambda xp, a, b: xp.linalg.solve([[a, 1], [0, b]], [1, a]),
        lambda xp, a, b: xp.fft.fft([a, b, 0]),
        lambda xp, a, b: xp.full((2,), a * b),
        lambda xp, a, b: xp.r_[a, [b, 1]],
        lambda xp, a, b: xp.mgrid[a:b:3j],
        lambda xp, a, b: xp.fromiter((v * v for v in (a, b)), float),
        lambda xp, a, b: xp.fromfunction(lambda i, j: a * i + b * j, (2, 2)),
        lambda xp, a, b: xp.apply_along_axis(lambda row: a * row[0] + b, 1, np.eye(2)),
        lambda xp, a, b: xp.piecewise(PLAIN, [PLAIN < 2], [lambda v: a * v, lambda v: b / v]),
        lambda xp, a, b: xp.vectorize(lambda v: a * v if v < 2 else b)(PLAIN),
        lambda xp, a, b: xp.asarray_chkfinite([a, b]),
        lambda xp, a, b: xp.require([a, b], requirements="C"),
        lambda xp, a, b: xp.ndarray.flatten(xp.array([[a], [b]])),
        lambda xp, a, b: xp.float64(a) * xp.double([b, a]) + xp.complex128(a, b),
    ],
)
def test_tensors_go_wherever_an_array_does(f):
    assert_allclose(tape.vjp(lambda a, b: f(tnp, a, b), 0.5, 1.5)[0], f(np, 0.5, 1.5), strict=True)
    check_gradients(lambda a, b: f(tnp, a, b), 0.5, 1.5)


def test_a_function_without_a_rule_is_loud_on_a_list_of_tracked_values():
    with Tape() as t:
        x = t.watch(1.0)
        with pytest.raises(tape.GradientLostError):
            tnp.char.array([x, x])
        with pytest.raises(tape.GradientLostError):
            tnp.array([x, x], dtype=str)


# Functions as objects


@pytest.mark.parametrize("name", ["zeros", "sum", "add", "linalg.norm", "emath.sqrt", "float32"])
def test_functions_pickle_and_pass_for_numpys(name):
    ours, theirs = eval(f"tnp.{name}"), eval(f"np.{name}")
    assert pickle.loads(pickle.dumps(ours)) is copy.deepcopy(ours) is ours
    assert (ours.__name__, ours.__doc__) == (theirs.__name__, theirs.__doc__)
    assert {theirs: name}[ours] == {ours: name}[theirs]


def test_functions_of_our_own_pickle_too():
    for function in (tnp.isscalar, tnp.random.normal, tnp.random.default_rng, tape.array_api.sum):
        assert pickle.loads(pickle.dumps(function)) is function
    assert pickle.loads(pickle.dumps(tnp.add.reduce))([1, 2]) == 3


def test_functions_have_numpys_signatures_and_bind_as_they_do():
    class Vector(list):
        total, make, sine = tnp.sum, tnp.zeros, tnp.sin

    assert inspect.signature(tnp.mean) == inspect.signature(np.mean)
    assert (Vector([1, 2]).total(), Vector().make(1), Vector().sine(0)) == (3, [0], 0)


def test_ufuncs_are_ufuncs():
    assert isinstance(tnp.add, tnp.ufunc)
    assert not isinstance(tnp.sum, tnp.ufunc)
    assert tnp.abs is tnp.absolute
    assert (tnp.add.nin, tnp.add.identity, tnp.add.types) == (2, 0, np.add.types)


# Types


@pytest.mark.parametrize(
    "name", "bool_ uint8 intc int64 float16 float32 float64 longdouble complex128".split()
)
def test_scalar_types_are_dtypes(name):
    ours, theirs = getattr(tnp, name), getattr(np, name)
    assert np.dtype(ours).type is type(ours(1)) is theirs
    assert np.ones(2, ours).dtype == ours == theirs
    assert np.add(1, 0, dtype=ours, casting="unsafe").dtype == theirs
    assert tape.tensor([1]).astype(ours).dtype == theirs
    for kind in ("generic", "number", "integer", "floating", "float32"):
        expected = np.issubdtype(theirs, getattr(np, kind))
        assert np.issubdtype(ours, getattr(tnp, kind)) == expected
        assert issubclass(theirs, getattr(tnp, kind)) == issubclass(ours, getattr(np, kind))


def test_scalar_types_cast_tracked_values():
    with Tape() as t:
        x = t.watch(2.5)
        single, whole = tnp.float32(x), tnp.int32(x)
        y = single * whole
    assert (single.dtype, whole.dtype, tnp.isscalar(single)) == (np.float32, np.int32, True)
    assert t.gradient(y, x) == 2


@pytest.mark.parametrize(
    "value",
    [PLAIN, np.array(1.0), np.float64(1), np.float32(1), np.int64(1), np.complex128(1), np.True_],
    ids=repr,
)
def test_type_tests_take_numpys_branch(value):
    x = tape.tensor(value) if isinstance(value, np.ndarray) else tape.tensor(value)[()]
    for name in "ndarray generic number integer floating complexfloating float32 bool_".split():
        expected = isinstance(value, getattr(np, name))
        assert (
            isinstance(x, getattr(tnp, name)) == isinstance(value, getattr(tnp, name)) == expected
        )
    for kind in (numbers.Number, numbers.Complex, numbers.Real, numbers.Integral):
        assert isinstance(x, kind) == isinstance(value, kind)
    assert tnp.isscalar(x) == tnp.isscalar(value) == np.isscalar(value)
    assert tnp.iterable(x) == np.iterable(value)
    assert isinstance(x, Tensor)


def test_ndarray_compares_equal_to_both_kinds_of_array():
    assert type(PLAIN) in (list, tnp.ndarray)
    assert type(tape.tensor(PLAIN)) in (list, tnp.ndarray)
    assert isinstance(tape.tensor(PLAIN), list | tnp.ndarray)
    assert not isinstance([1.0], tnp.ndarray)


def test_subclasses_derive_from_numpys_own_classes():
    class Samples(tnp.ndarray, collections.abc.Sized):
        def total(self):
            return super().sum()

    assert Samples.__bases__[0] is np.ndarray
    assert PLAIN.view(Samples).total() == 7
    assert not isinstance(PLAIN, Samples)
    assert not isinstance(tape.tensor(PLAIN), Samples)
