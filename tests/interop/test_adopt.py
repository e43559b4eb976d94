"""`tape.adopt` on modules that were written for NumPy, SciPy and `math`."""

import importlib
import math
import sys
import textwrap
from types import ModuleType

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import tape
from tape.testing import check_gradients


def module_of(source):
    module = ModuleType("model")
    exec(textwrap.dedent(source), vars(module))
    return module


@pytest.mark.parametrize(
    ("imports", "expression"),
    [
        ("import numpy as np", "np.array([x, 2 * x]).sum()"),
        ("import numpy", "numpy.linalg.norm([x, 1])"),
        ("from numpy import asarray as arr, sin", "sin(arr([x])).sum()"),
        ("from numpy import *", "linalg.norm(array([x, pi])) + float64(x)"),
        ("import numpy.linalg as la", "la.norm([x, 1])"),
        ("from numpy.linalg import norm", "norm([x, 1])"),
        ("from numpy import emath", "emath.sqrt([x, -1]).sum().real"),
        ("from numpy.random import default_rng", "default_rng(0).normal(x, x)"),
        ("import scipy.special", "scipy.special.logsumexp([x, 1])"),
        ("import scipy as sp", "sp.special.logsumexp([x, sp.constants.pi])"),
        ("from scipy import special", "special.softmax([x, 1])[0]"),
        ("from scipy.special import logsumexp, erf", "logsumexp(erf([x, 1]))"),
        ("from scipy.linalg import solve_triangular", "solve_triangular([[x]], [2.0])[0]"),
        ("from scipy.stats import norm", "norm.logpdf(1.0, x)"),
        ("import math", "math.sin(x) * math.pi"),
        ("from math import *", "exp(x) * floor(x + 2) + factorial(3) + prod([x, e])"),
    ],
)
def test_each_style_of_import(imports, expression):
    module = module_of(f"{imports}\ndef f(x): return {expression}")
    value, slope = module.f(0.7), (module.f(0.7 + 1e-6) - module.f(0.7 - 1e-6)) / 2e-6
    with pytest.raises(tape.GradientLostError):
        tape.grad(module.f)(0.7)
    tape.adopt(module)
    assert_allclose(tape.value_and_grad(module.f)(0.7), (value, slope), rtol=1e-7)
    assert module.f(0.7) == value
    assert not isinstance(module.f(0.7), tape.Tensor)


def test_adopting_twice_changes_nothing_and_other_globals_are_left_alone():
    module = module_of("""
        import json, math, numpy as np
        from functools import reduce
        from numpy import add, ndarray, pi, zeros
        from scipy.optimize import minimize
        DATA, NOTHING, rng = np.ones(2), None, np.random.default_rng(0)
        def sqrt(x): ...
    """)
    before = dict(vars(module))
    tape.adopt(module)
    once = dict(vars(module))
    tape.adopt(module, module)
    assert all(value is once[name] for name, value in vars(module).items())
    changed = {name for name in once if once[name] is not before[name]}
    assert changed == {"math", "np", "add", "ndarray", "zeros", "minimize", "rng"}


def test_a_generator_made_at_import_goes_on_with_its_stream():
    module = module_of("import numpy as np; rng = np.random.default_rng(0); rng.normal()")
    tape.adopt(module)
    second = np.random.default_rng(0).normal(size=2)[1]
    assert tape.grad(lambda scale: module.rng.normal(0, scale))(1.0) == second


def test_a_package_is_adopted_with_its_submodules(tmp_path, monkeypatch):
    (tmp_path / "beams").mkdir()
    (tmp_path / "beams/__init__.py").write_text("from .load import load")
    source = "import numpy as np\ndef load(x): return np.array([x, x]).prod()"
    (tmp_path / "beams/load.py").write_text(source)
    (tmp_path / "beams_too.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        package, neighbour = map(importlib.import_module, ["beams", "beams_too"])
        tape.adopt(package)
    finally:
        for name in ("beams", "beams.load", "beams_too"):
            sys.modules.pop(name, None)
    assert tape.grad(package.load)(3.0) == 6
    assert neighbour.np is np


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("model", "takes modules, but got the str 'model'. Import model"),
        (textwrap.dedent, "got the function .* Import textwrap"),
        (np, "cannot change numpy"),
        (scipy.linalg, "cannot change scipy.linalg"),
        (tape, "cannot change tape"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_is_changed(wrong, message):
    module = module_of("import numpy as np")
    with pytest.raises(tape.TapeError, match=message):
        tape.adopt(module, wrong)
    assert module.np is np


@pytest.fixture(scope="module")
def ours():
    tape.adopt(module := module_of("import math"))
    return module.math


ONE_ARGUMENT = """
    acos asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs gamma lgamma log
    log10 log1p log2 radians sin sinh sqrt tan tanh
"""
CALLS = [
    *(f"{name}(x)" for name in ONE_ARGUMENT.split()),
    *(f"{name}(-9 * x, y)" for name in ("atan2", "copysign", "fmod", "remainder")),
    *("acosh(y)", "log(x, y)", "log(3, y)", "pow(x, y)", "pow(2, y)", "lgamma(-y)", "ldexp(x, 3)"),
    *("hypot(x, 2, y)", "hypot(-x)", "dist([x, 1], (2, y))", "fsum(v * v for v in (x, y))"),
    *("modf(y)[0]", "frexp(y)[0]", "prod([x, y])"),
]


@pytest.mark.parametrize("call", CALLS)
def test_math_takes_tensors(ours, call):
    def f(x, y, math=ours):
        return eval(f"math.{call}", {"math": math, "x": x, "y": y})

    expected = f(0.4, 1.7, math)
    assert type(f(0.4, 1.7)) is float
    assert f(0.4, 1.7) == expected
    assert_allclose(tape.vjp(f, 0.4, 1.7)[0], expected, rtol=1e-14)
    check_gradients(f, 0.4, 1.7)
    assert_allclose(tape.vmap(f, (0, None))(np.full(2, 0.4), 1.7), expected, rtol=1e-14)


def test_math_keeps_its_errors_and_its_types(ours):
    assert all(hasattr(ours, name) for name in dir(math) if name[0] != "_")
    with tape.Tape() as t:
        x = t.watch(np.float32(-2.5))
        with pytest.raises(ValueError):
            ours.sqrt(x)
        with pytest.raises(OverflowError):
            ours.exp(-1000 * x)
        with pytest.raises(TypeError):
            ours.sin(x * np.ones(2))
        assert ours.sin(x).dtype == np.float64
        assert ours.isnan(x) is False
        assert ours.isclose(x, -2.4, abs_tol=0.2) is True
        assert (ours.floor(x), ours.ceil(x), ours.trunc(x)) == (-3, -2, -2)
