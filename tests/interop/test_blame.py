"""Errors that come from inside somebody else's package."""

import numpy as np
import pytest

import tape


def message_of(f, kind=tape.GradientLostError):
    with pytest.raises(kind) as caught:
        tape.grad(f)(np.ones(2))
    return str(caught.value)


@pytest.mark.parametrize(
    ("statement", "call"),
    [
        ("y = 2 * np.array([x[0], 1])", "np.array([x[0], 1])"),
        ("y = 1 + float(x[0])", "float(x[0])"),
        ("np.zeros(2)[0] = x[0]", "np.zeros(2)[0]"),
    ],
)
def test_it_names_the_package_the_line_the_call_and_adopt(install, statement, call):
    package = install("from .physics import f", physics=f"def f(x):\n    {statement}")
    message = message_of(lambda x: package.f(x))
    for part in (f"`{call}`", "physics.py, line 3, in f", f"tape.adopt({package.__name__})"):
        assert part in message
    assert "import tape.numpy" not in message


@pytest.mark.parametrize(
    "expression",
    [
        "memoryview(x)",
        "zlib.crc32(x)",
        "x.ctypes.data",
        "ctypes.pythonapi.PyFloat_FromDouble(x)",
        "scipy.linalg.blas.ddot(x, x)",
        "{x[0]: 1}",
    ],
)
def test_compiled_code_in_an_adopted_package_asks_for_a_rule(install, expression):
    imports = "import ctypes, zlib, scipy.linalg.blas"
    tape.adopt(package := install(f"{imports}\ndef f(x): return {expression}"))
    message = message_of(package.f, tape.TapeError)
    assert f"in the package {package.__name__}" in message
    assert "custom_gradient" in message


def test_a_refusal_that_the_package_has_replaced(install):
    package = install("""
        def f(x):
            try:
                return float(x[0])
            except Exception:
                raise ValueError("x must be a number")
    """)
    assert "`float(x[0])`" in message_of(package.f)


@pytest.mark.parametrize("expression", ["x + None", "x()", "np.sum(x, colour=1)", "len(3)"])
def test_the_package_s_own_mistakes_are_left_as_they_are(install, expression):
    with pytest.raises(TypeError) as caught:
        tape.grad(install(f"def f(x): return {expression}").f)(np.ones(2))
    assert type(caught.value) is TypeError


def test_the_user_s_own_code_gets_the_usual_advice(install):
    package = install("def call(f, x): return f(x)")
    assert "import tape.numpy" in message_of(lambda x: package.call(lambda y: float(y[0]), x))
