import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose

import tape
from tape.scipy import ndimage
from tests.scipy.calls import Table, lines

RNG = np.random.default_rng(2)
MODES = "reflect constant nearest mirror wrap grid-constant grid-wrap grid-mirror".split()
TABLE = Table(
    ["ndimage"],
    {
        "a": RNG.normal(size=(4, 5)),
        "b": RNG.normal(size=(3, 4, 2)),
        "z": RNG.normal(size=(4, 5)) + 1j * RNG.normal(size=(4, 5)),
        "w": RNG.normal(size=(2, 3)),
        "c": RNG.uniform(-3, 7, (2, 3, 4)),
        "e": np.array(0.8),
        "u": RNG.normal(size=70),
    },
    {"L": np.arange(20).reshape(4, 5) % 3},
)
CALLS = [
    *(f"correlate(a, w, mode={mode!r}, cval=e, origin=(-1, 1))" for mode in MODES),
    *(f"map_coordinates(a, c, mode={mode!r}, cval=e)" for mode in MODES),
    *(f"spline_filter1d(u, 5, mode={mode!r})" for mode in ("mirror", "nearest", "grid-wrap")),
    *lines("""
        convolve(b, w, axes=(0, 2), origin=(0, 1))
        correlate(z, z[:2, :2])
        correlate1d(a, u[:12], 0, mode="mirror")
        convolve1d(a, z[0, :4], origin=1)
        uniform_filter(a, (2, 3), mode=("wrap", "nearest"))
        uniform_filter1d(a, 4, origin=-1)
        gaussian_filter(a, (e, 0), (3, 0))
        gaussian_filter(b, e, axes=1, radius=2, mode="constant", cval=1)
        gaussian_filter1d(A, e, 0, 1, truncate=2)
        gaussian_laplace(b, e, axes=(0, 1), truncate=2)
        gaussian_gradient_magnitude(a, 0.6)
        laplace(a, mode=("constant", "wrap"))
        sobel(a, 0, mode="constant", cval=e)
        prewitt(a)
        [fourier_gaussian(z, e, 8), fourier_shift(a, (e, 1))]
        [fourier_uniform(a, 2), fourier_ellipsoid(z, 2)]
        spline_filter(z, 2, complex, "reflect")
        map_coordinates(A, c, order=1, mode="nearest")
        map_coordinates(z, c, order=4, mode="wrap", prefilter=False)
        affine_transform(a, w[:, :2], e, (3, 2), order=2, mode="reflect")
        affine_transform(A, np.eye(2, 3) + w / 9, order=1)
        affine_transform(a, w[0, :2], (e, 2), order=1, mode="grid-constant", cval=e)
        shift(a, (e, -1.5))
        zoom(b, (2, 0.7, 1), order=1)
        zoom(a, 1.5, mode="grid-constant", cval=e, grid_mode=True)
        rotate(b, 40 * e, (2, 0), order=2, mode="mirror")
        rotate(a, 90, reshape=False)
        [median_filter(a, 3), rank_filter(a, 1, 2), percentile_filter(a, 30, footprint=L[:2])]
        [minimum_filter(a, 2), maximum_filter(a, 3, mode="constant", cval=e)]
        [minimum_filter1d(a, 2), maximum_filter1d(a, 3, 0), grey_erosion(a, 2)]
        [grey_dilation(a, 2), grey_opening(a, 2), grey_closing(a, 3)]
        [white_tophat(a, 2), black_tophat(a, 3), morphological_gradient(a, 3)]
        [morphological_laplace(a, 2), a[maximum_position(a)], a[minimum_position(a, L, 1)]]
        [maximum(a), minimum(a, L, [2, 7, 0]), median(a, L, [1, 2]), median(a, L)]
        [sum(a), sum_labels(a, L, [2, 7, 0]), mean(a, L), variance(a, L, [1, 2])]
        [standard_deviation(a, L, 1), center_of_mass(a * a), center_of_mass(a * a, L, [2, 1])]
    """),
]


@pytest.mark.filterwarnings("ignore:The behavior of affine_transform")
@pytest.mark.parametrize("call", CALLS)
def test_values_and_derivatives(call):
    TABLE.check(call)


def test_every_function_has_a_call():
    TABLE.assert_covers(CALLS)


@pytest.mark.parametrize("call", ["gaussian_filter(a, 1)", "map_coordinates(a, c, order=2)"])
def test_compiled_and_batched(call):
    TABLE.check_transforms(call)


@pytest.mark.parametrize("mode", MODES)
def test_every_order_has_scipys_values_at_edges_and_ties(mode):
    places = np.arange(-20, 24, 0.25)[None]
    for order in range(6):
        for x in (RNG.normal(size=n) for n in (1, 4)):
            options = {"order": order, "mode": mode, "cval": 2.0}
            value = tape.vjp(lambda x: ndimage.map_coordinates(x, places, **options), x)[0]  # noqa: B023
            assert_allclose(value, scipy.ndimage.map_coordinates(x, places, **options), atol=1e-12)


def test_output_sets_the_dtype_or_receives_the_result():
    x = RNG.normal(size=(3, 4)).astype(np.float32)
    with tape.Tape() as t:
        tracked, out = t.watch(x), tape.numpy.zeros((3, 4))
        assert ndimage.sobel(tracked).dtype == np.float32
        assert ndimage.sobel(tracked, output=float).dtype == np.float64
        ndimage.uniform_filter(tracked, 3, out, "wrap")
        with pytest.raises(tape.TapeError):
            ndimage.uniform_filter(tracked, 3, np.zeros((3, 4)))
        total = out.sum()
    assert_allclose(t.gradient(total, tracked), 1, rtol=1e-6)


def test_an_untracked_output_is_filled():
    with tape.Tape():
        out = tape.numpy.zeros(3)
        ndimage.uniform_filter(np.arange(3.0), 3, out, "wrap")
    assert_allclose(out, 1)


def test_tiny_weights_are_not_taken_for_zero():
    x, w = RNG.normal(size=(6, 6)), RNG.normal(size=(2, 2))
    slope = tape.jvp(lambda w: ndimage.correlate(x, w), [w], [w * 1e-30])[1]
    assert_allclose(slope * 1e30, scipy.ndimage.correlate(x, w))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("zoom(A, e)", "factor"),
        ("grey_erosion(a, structure=W)", "structure"),
        ("fourier_uniform(A, e)", "size"),
        ("shift(L, e)", "integers"),
    ],
)
def test_an_option_without_a_rule_is_named(call, name):
    _, ours, arrays = TABLE.functions(call)
    with pytest.raises(tape.TapeError, match=name):
        tape.vjp(ours, *arrays)
