import re
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tape
from tape.testing import check_gradient_function, check_gradients, strategies, taylor_test
from tests.harness import mutants


def square_with(pullback):
    return tape.custom_gradient(lambda x: (x * x, lambda dy: (pullback(dy, x),)))


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize(
    "pullback",
    [
        lambda dy, x: dy * np.conj(x) * 2.002,
        lambda dy, x: dy * x * 2,
        lambda dy, x: (dy * np.conj(x) * 2)[::-1],
        lambda dy, x: None,
    ],
    ids=["scaled", "conjugate", "reversed", "zero"],
)
def test_a_wrong_rule_is_caught_and_its_argument_named(pullback, mode):
    with pytest.raises(AssertionError, match=f"{mode}.*argument 1"):
        check_gradients(
            lambda a, z: a * square_with(pullback)(z), 2.0, np.array([1 + 2j, 3j]), modes=[mode]
        )


def test_a_wrong_second_derivative_is_caught_at_its_order():
    f = square_with(lambda dy, x: dy * 2 * tape.stop_gradient(x))
    check_gradients(f, 1.5)
    with pytest.raises(AssertionError, match="order 2"):
        check_gradients(f, 1.5, order=2)


def test_a_nan_gradient_fails():
    with pytest.raises(AssertionError, match="nan"):
        check_gradients(square_with(lambda dy, x: dy * np.nan), 1.0, modes=["reverse"])


@pytest.mark.parametrize("x", [1e-7, 1e7, np.float32(0.3), np.zeros(2), tape.tensor([1.0])])
def test_right_rules_pass_at_any_scale(x):
    assert check_gradients(lambda p, n: np.log1p(p["x"] ** n), {"x": x}, 2, order=2) is None


def test_bad_requests_raise():
    for args, options in [((1,), {}), ((1.0,), {"order": 0}), ((1.0,), {"modes": ["up"]})]:
        with pytest.raises(tape.TapeError, match="check_gradients"):
            check_gradients(np.sin, *args, **options)


RNG = np.random.default_rng(0)
A, X = RNG.normal(size=(3, 3)), np.array([0.4, -1.3, 2.1])


def with_rule(f, pullback):
    def mine(x):
        return f(x), lambda dy: (pullback(dy, x),)

    return tape.custom_gradient(mine)


def complaint(f, *args, **options):
    with pytest.raises(AssertionError) as caught:
        check_gradients(f, *args, **options)
    return str(caught.value)


def test_a_failure_names_the_element_both_values_the_rule_and_the_line():
    @dataclass
    class Params:
        bias: float
        layers: dict

    right = square_with(lambda dy, x: 2 * dy * x)
    wrong = with_rule(np.square, lambda dy, x: dy * x * np.array([[2, 2], [3, 2]]))

    def model(count, p):
        hidden = right(p.bias) * count
        return hidden + np.sum(wrong(p.layers["w"]))

    message = complaint(model, 1, Params(0.5, {"w": np.array([[1.0, 2], [4, 3]])}))
    assert "argument 1 (p.layers.w) is wrong" in message
    assert "d result / d p.layers.w[1, 0] is 12, but finite differences give 8 " in message
    assert "At fault: the custom rule of mine." in message
    assert f'"{__file__}", line {model.__code__.co_firstlineno + 2}, in model' in message


@pytest.mark.parametrize("summed", [True, False])
def test_one_wrong_element_is_found_among_many_with_few_calls(summed):
    factors, calls = np.ones(20_000), []
    f = with_rule(np.sin, lambda dy, x: dy * np.cos(x) * factors)

    def counted(x):
        calls.append(x.size)
        return np.sum(f(x)) if summed else f(x)

    x = RNG.uniform(0.1, 1, factors.size)
    check_gradients(counted, x)
    assert len(calls) == 5  # two modes, two differences, and the plain call
    factors[12_345] = 1.1
    assert "/ d x[12345] is" in complaint(counted, x)
    assert len(calls) < 500


def test_the_cost_does_not_grow_with_the_number_of_arrays():
    calls = []
    check_gradients(lambda xs: calls.append(0) or sum(map(np.sin, xs)), [0.5] * 200)
    assert len(calls) <= 25 + 1  # the last is the plain call


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize(
    ("f", "pullback", "x", "hint"),
    [
        (np.sin, lambda dy, x: 2 * dy * np.cos(x), X, "2 times the true derivative"),
        (np.sin, lambda dy, x: dy * np.sin(x), 1.0, "1.55741 times the true derivative at this"),
        (np.sin, lambda dy, x: -dy * np.cos(x), X, "sign is flipped"),
        (np.sin, lambda dy, x: -dy * np.cos(x), 1.0, "sign is flipped"),
        (np.sin, lambda dy, x: None, X, "It is zero"),
        (np.sin, lambda dy, x: dy * np.cos(x), X + 1j, "conjugate"),
        (lambda x: A @ x, lambda dy, x: A @ dy, X, "transpose"),
        (lambda x: np.sum(A * x), lambda dy, x: dy * A.T, A, "transpose"),
    ],
)
def test_usual_causes_are_hinted_at_even_inside_a_program(f, pullback, x, hint, mode):
    message = complaint(lambda x: np.exp(with_rule(f, pullback)(x * x)), x, modes=[mode])
    assert re.search(f"Hint: .*{hint}", message)


def test_a_built_in_rule_is_blamed_too():
    with mutants.with_scaled_rule(mutants.PRIMITIVES["cumsum"].op, 0, 1.001, None):
        assert "At fault: the op cumsum." in complaint(lambda x: np.sin(np.cumsum(x * x)), X)


def test_a_value_that_left_the_tape_blames_no_rule():
    assert "No op is wrong by itself" in complaint(lambda x: x * np.sin(x.numpy()), X)


@pytest.mark.parametrize(
    ("f", "x", "words"),
    [
        (
            lambda x: np.where(x > 0, x, 0),
            np.array([1.0, 0]),
            "kink.*0 from below and 1 from above",
        ),
        (lambda x: np.sort(x) @ [1, 2, 3] + x @ x, np.ones(3), "kink"),
        (lambda x: x + np.floor(x), 2.0, "jump"),
        (lambda x: np.sin(x) + 0.01 * RNG.normal(), X, "noisy.*different results"),
        (lambda x: x + 0.1 * np.sin(1e13 * x.numpy()), X, "noisy.*tolerance"),
        (np.sqrt, np.array([1.0, 0]), r"result\[1\] is not finite"),
        (lambda x: x + np.inf, 1.0, "not finite at"),
    ],
)
def test_a_function_that_cannot_be_judged_is_not_called_wrong(f, x, words):
    message = complaint(f, x)
    assert re.search(f"cannot be checked.*{words}", message, re.DOTALL)
    assert "wrong" not in message


SPOILED = square_with(lambda dy, x: dy * x * 2.02)


@pytest.mark.parametrize(
    ("spoil", "x"),
    [
        (lambda x, y: y + np.maximum(x - 1, 0), np.array([1 + 1e-7, 1 - 1e-7, 1 - 1e-5])),
        (lambda x, y: y + abs(x), np.array([0.0, 1.0])),
        (lambda x, y: y + 1e-8 * RNG.normal(), X),
        (lambda x, y: y.astype(np.float32).astype(float), X),
        (lambda x, y: y.astype(np.float32), X),
        (lambda x, y: y + 1e7, X),
        (lambda x, y: [y * 1e-6, np.exp(x)], X),
    ],
)
def test_a_rule_is_judged_despite_a_near_kink_or_some_noise(spoil, x):
    check_gradients(lambda x: spoil(x, x * x), x)
    assert "is wrong" in complaint(lambda x: spoil(x, SPOILED(x)), x)


def test_a_wrong_rule_does_not_hide_behind_a_kink():
    assert "is wrong" in complaint(lambda x: np.where(x > 0, x, 0) + SPOILED(x), np.arange(2.0))


def test_a_small_element_does_not_hide_among_large_ones():
    f = with_rule(np.exp, lambda dy, x: dy * np.exp(x) * np.array([1.01, 1, 1]))
    assert "d x[0] is 1.01" in complaint(lambda x: np.sum(f(x)), np.array([1e-7, 1, 2]))


SLOPES = {
    np.sin: np.cos,
    np.cos: lambda x: -np.sin(x),
    np.log: np.reciprocal,
    np.sqrt: lambda x: 0.5 / np.sqrt(x),
    np.square: lambda x: 2 * x,
    np.arctan: lambda x: 1 / (1 + x * x),
}


@pytest.mark.parametrize("scale", [1e-7, 1e-3, 1e3, 1e7])
@pytest.mark.parametrize("f", SLOPES)
def test_a_tenth_of_a_percent_is_caught_at_any_scale(f, scale):
    spoiled = with_rule(f, lambda dy, x: dy * SLOPES[f](x) * 1.001)
    assert "is wrong" in complaint(spoiled, scale * 1.3, modes=["reverse"])


def normalised(x):
    return x / np.sqrt(np.sum(abs(x) ** 2))


def waves(x):
    return np.sum(np.sin(x.real) * np.cos(x.real[::-1]))


@pytest.mark.parametrize(
    "f",
    [
        *[np.log, np.log1p, np.sqrt, np.reciprocal, np.arctan, np.tanh, np.arcsinh, abs, np.prod],
        *[np.std, np.sort, normalised, waves, lambda x: x**3, lambda x: np.outer(x, 1 - x)],
        *[lambda x: np.exp(-x.real), lambda x: 1 - np.cos(x.real), lambda x: np.fft.fft(x)],
    ],
)
@given(data=st.data())
def test_right_rules_raise_no_alarm_from_small_to_large(f, data):
    dtype = data.draw(st.sampled_from([np.float32, np.complex128, np.float64, np.complex64]))
    low, high = data.draw(st.sampled_from([(1e-7, 1e7), (1e-7, 3e-7), (3e6, 1e7), (1e-4, 1e3)]))
    check_gradients(f, data.draw(strategies.arrays(low, high, shape=(3,), dtype=dtype, log=True)))


@pytest.mark.parametrize("scale", [1e-7, 1e7])
@pytest.mark.parametrize(
    "f", [np.linalg.inv, np.linalg.det, np.linalg.svdvals, np.sin, lambda a: np.linalg.inv(a) @ a]
)
def test_second_derivatives_raise_no_alarm_at_the_extremes(f, scale):
    check_gradients(f, (A * scale).astype(np.float32), order=2)


def test_gaps_in_the_data_are_left_alone():
    check_gradients(np.nanstd, np.array([1.0, np.nan, 3.0, 4.5]), order=2)


def test_arguments_and_an_open_tape_are_left_as_they_were():
    def overwriting(x):
        x *= x
        return x

    x, v = X.copy(), tape.Variable(X)
    with tape.Tape() as t:
        check_gradients(overwriting, x)
        check_gradients(overwriting, v)
    assert x.tolist() == v.tolist() == X.tolist()
    assert t.num_ops == 0


def test_compiled_derivatives_are_checked_when_asked():
    check_gradients(lambda x: np.tanh(x * x), X, compiled=True)

    def differs_when_traced(x):
        return x * (2.0 if tape.core.recording.frame().trace else 1.0)

    check_gradients(differs_when_traced, X)
    assert "(compiled reverse)" in complaint(differs_when_traced, X, compiled=True)


def test_a_function_that_forgets_to_return_does_not_pass():
    with pytest.raises(tape.TapeError, match="returned None"):
        check_gradients(lambda x: None, np.ones(2))


@pytest.mark.parametrize("check", [check_gradients, taylor_test])
@pytest.mark.parametrize(
    ("f", "x", "words"),
    [
        (np.nansum, np.full(2, np.nan), "nothing to vary"),
        (np.tanh, np.inf, "nothing to vary"),
        (lambda x: x > 0, X, "no floats"),
        (lambda x: (np.argmax(x), "name"), X, "no floats"),
    ],
)
def test_a_check_of_nothing_does_not_pass(check, f, x, words):
    with pytest.raises(tape.TapeError, match=words):
        check(f, x)


def test_one_argument_that_is_all_nan_is_named():
    with pytest.warns(RuntimeWarning, match=r"no power for argument 1 \(b\).*NaN"):
        check_gradients(lambda a, b: a + np.nansum(b), X, X * np.nan)


@pytest.mark.parametrize("constant", [1e9, 1e11, 1e13, 1e20])
@pytest.mark.parametrize("factor", [-1, 1.0001])
def test_a_wrong_rule_does_not_hide_behind_a_constant_in_silence(constant, factor):
    wrong = with_rule(np.sin, lambda dy, x: factor * dy * np.cos(x))
    with pytest.raises((AssertionError, RuntimeWarning), match=r"is wrong|no power"):
        check_gradients(lambda a, b: [a, constant + wrong(b)], X, 0.7)
    with pytest.raises((AssertionError, RuntimeWarning), match=r"is wrong|no power"):
        check_gradient_function(lambda x: constant + np.sin(x), lambda x: 1.0001 * np.cos(x), 0.7)


def test_the_warning_of_no_power_points_at_the_call():
    with pytest.warns(RuntimeWarning, match="large constant") as caught:
        check_gradients(lambda x: 1e13 + np.sin(x), X)
    assert [warning.filename for warning in caught] == [__file__]


def test_large_results_constants_and_infinite_bounds_raise_no_alarm():
    check_gradients(lambda a, unused, top: [1e13 * np.minimum(a, top), 1e20], X, X, np.inf)
    check_gradients(lambda x: 0 if x < 0 else x, -1.0)


@pytest.mark.parametrize("seed", range(8))
def test_a_gradient_that_is_only_rounding_has_no_wrong_derivative(seed):
    """The one query sees one key, so its weight is 1, and the gradient of each is a residue."""
    rng = np.random.default_rng(seed)
    q, k, v = rng.uniform(-2, 2, (2, 1, 2)), *rng.uniform(-2, 2, (2, 3, 2))
    check_gradients(lambda *xs: tape.nn.attention(*xs, causal=True), q, k, v, order=2, seed=seed)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: (x * (2 if type(x) is np.ndarray else 3)).sum(), "6.0 under a tape, but 4.0"),
        (lambda x: 1e-9 * x + 1e-11 * (type(x) is np.ndarray), r"result\[0\] is 1e-09 under"),
        (lambda x: x if type(x) is np.ndarray else x[:1], "has shapes"),
    ],
)
def test_a_value_that_differs_from_the_plain_calls_is_found(f, words):
    with pytest.raises(AssertionError, match=words):
        check_gradients(f, np.ones(2))


def test_a_float_is_checked_as_a_float():
    check_gradients(lambda p: p * p if isinstance(p, float) else p, 3.0)
