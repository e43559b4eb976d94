"""Checking short functions of a float `p` against their own plain calls."""

from numpy.testing import assert_allclose

import tape


def table(text):
    """Each line is one function: statements and a last expression, separated by ` ; `."""
    return [line.strip() for line in text.strip().splitlines() if line.strip()]


def check(install, preamble, line, compiles=True):
    *steps, result = line.split(" ; ")
    body = [*steps, f"return np.nansum(np.sin(np.asarray({result}, float)))"]
    module = install(f"{preamble}\ndef f(p):\n" + "".join(f"    {step}\n" for step in body))
    f = module.f
    value, slope = f(1.3), (f(1.3 + 1e-6) - f(1.3 - 1e-6)) / 2e-6
    assert abs(slope) > 1e-4, "a slope of zero would prove nothing"
    tape.adopt(module)
    results = [tape.value_and_grad(f)(1.3), tape.jvp(f, (1.3,), (1.0,))]
    if compiles:
        compiled = tape.function(tape.value_and_grad(f))
        results.append((compiled(1.29), compiled(1.3))[1])
    for found in results:
        assert_allclose(found[0], value, rtol=1e-11)
        assert_allclose(found[1], slope, rtol=1e-6)
    assert f(1.3) == value
