"""What a dataclass derives from its fields follows them under every transform."""

import dataclasses
import functools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape


@dataclasses.dataclass
class Derived:
    log_scale: float

    def __post_init__(self):
        self.scale = np.exp(self.log_scale)


@dataclasses.dataclass(frozen=True, slots=True)
class Declared:
    log_scale: float
    scale: float = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "scale", np.exp(self.log_scale))


@dataclasses.dataclass
class Cached:
    log_scale: float

    @functools.cached_property
    def scale(self):
        return np.exp(self.log_scale)


@dataclasses.dataclass
class Closure:
    log_scale: float

    def __post_init__(self):
        self.compute = lambda: np.exp(self.log_scale)

    @property
    def scale(self):
        return self.compute()


@dataclasses.dataclass
class Memoised:
    log_scale: float

    def __post_init__(self):
        self.known = None

    @property
    def scale(self):
        if self.known is None:
            self.known = np.exp(self.log_scale)
        return self.known


@dataclasses.dataclass
class ThroughMath:
    log_scale: float

    def __post_init__(self):
        self.scale = math.exp(self.log_scale)


def variance(prior):
    return prior.scale**2


def used(kind, log_scale=1.0):
    prior = kind(log_scale)
    variance(prior)
    return prior


@pytest.mark.parametrize("kind", [Derived, Declared, Cached, Closure])
def test_every_transform_follows_a_derived_attribute(kind):
    prior, slope = used(kind), 2 * np.exp(2)
    assert_allclose(tape.grad(variance)(prior).log_scale, slope)
    assert_allclose(tape.grad(lambda ps: variance(ps["a"]))({"a": prior})["a"].log_scale, slope)
    assert_allclose(tape.jacobian(variance)(prior).log_scale, slope)
    assert_allclose(tape.jvp(variance, (prior,), (kind(1.0),))[1], slope)
    assert_allclose(tape.vmap(variance)(used(kind, np.arange(3.0))), np.exp([0, 2, 4]))
    compiled = tape.function(lambda prior: tape.grad(variance)(prior).log_scale)
    for at in (1.0, 2.0):
        assert_allclose(compiled(used(kind, at)), 2 * np.exp(2 * at))
    with tape.Tape() as t:
        watched = t.watch(prior)
        y = variance(watched)
    assert_allclose(t.gradient(y, watched).log_scale.numpy(), slope)
    tape.testing.check_gradients(variance, prior)
    assert type(prior.scale) is np.float64


@pytest.mark.parametrize("kind", [Memoised, ThroughMath])
def test_what_cannot_be_derived_again_raises_if_it_is_used(kind):
    with pytest.raises(tape.GradientLostError, match="may have been derived"):
        tape.grad(variance)(used(kind))
    assert tape.grad(lambda prior: prior.log_scale**2)(used(kind)).log_scale == 2


def test_an_attribute_that_is_out_of_date_raises():
    prior = Derived(1.0)
    prior.log_scale = 2.0
    with pytest.raises(tape.GradientLostError, match=r"Derived\.scale"):
        tape.grad(variance)(prior)


def test_settings_and_independent_fields_are_kept():
    @dataclasses.dataclass
    class Layer:
        w: np.ndarray
        bias: np.ndarray = dataclasses.field(init=False)

        def __post_init__(self):
            self.w = self.w * 2
            self.bias, self.gain, self.name = np.zeros(len(self.w)), 1.0, "layer"

    layer = Layer(np.ones(2))
    layer.gain = 3.0
    value, slope = tape.value_and_grad(lambda p: p.gain * np.sum(p.w**2 + p.bias))(layer)
    assert value == 24
    assert_allclose([slope.w, slope.bias], [[12, 12], [3, 3]])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", [Derived, Declared, Cached])
def test_a_dataclass_that_is_returned(kind):
    compiled = tape.function(lambda x: used(kind, 2 * x))
    for x in (1.0, 2.0, 3.0):
        assert_allclose(compiled(x).scale, np.exp(2 * x))
    assert_allclose(tape.grad(lambda x: tape.function(kind)(x).scale)(1.0), np.e)


def test_a_result_does_not_keep_the_attribute_of_another_value():
    xs = np.arange(3.0)
    assert_allclose(tape.vmap(lambda x: used(Cached, x))(xs).scale, np.exp(xs))
    for result in (tape.vmap(Derived)(xs), tape.jvp(Derived, (1.0,), (2.0,))[1]):
        with pytest.raises(tape.GradientLostError, match="may have been derived"):
            variance(result)


@pytest.mark.parametrize(
    "make",
    [
        lambda self: lambda t, w=self.k**2: w * t,
        lambda self: functools.partial(np.multiply, self.k**2),
        lambda self: self.method,
    ],
)
def test_a_callable_that_carries_a_derived_value(make):
    @dataclasses.dataclass
    class Model:
        k: float

        def __post_init__(self):
            self.apply = make(self)

        def method(self, t):
            return self.k**2 * t

    assert tape.grad(lambda model: model.apply(2.0) + model.k)(Model(3.0)).k == 13
