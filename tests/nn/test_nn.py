"""What the op table leaves out: extreme values, saved memory, randomness and bad input."""

import math

import numpy as np
import pytest

import tape
from tape import TapeError, Variable, nn
from tape.testing import check_gradients
from tests.checks import assert_close

INF = np.inf
SMOOTH = [nn.gelu, lambda x: nn.gelu(x, "tanh"), nn.silu]


def slope(f, x):
    return tape.grad(lambda x: f(x).sum())(x)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def test_relu_has_slope_zero_at_zero_and_keeps_nan():
    assert_close(slope(nn.relu, np.array([-1.0, 0, 1])), [0, 0, 1])
    assert np.isnan(nn.relu(np.nan))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("f", [nn.relu, *SMOOTH])
def test_activations_reach_their_limits(f, dtype):
    large = np.finfo(dtype).max
    x = np.array([-INF, -large, -1000, 1000, large, INF], dtype)
    assert f(x).dtype == dtype
    assert f(x).tolist() == [0, 0, 0, 1000, large, INF]
    assert tape.vjp(f, x)[1](np.ones_like(x))[0].tolist() == [0, 0, 0, 1, 1, 1]
    assert np.isnan(f(np.array([np.nan], dtype))).all()


@pytest.mark.parametrize(("dtype", "far", "rtol"), [(np.float32, 12, 1e-5), (float, 37, 1e-12)])
def test_gelu_is_accurate_far_into_its_tail(dtype, far, rtol):
    x = np.linspace(-far, 8, 2001).astype(dtype)
    exact = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    assert_close(nn.gelu(x), exact, rtol, 0)


def test_softmax_survives_large_and_infinite_logits():
    x = np.array([[1e30, 1e30, -1e30], [0, -INF, 0], [-INF, -INF, -INF]], np.float32)
    assert_close(nn.softmax(x), [[0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0, 0]])
    assert_close(slope(lambda x: nn.softmax(x)[:, 0], x)[1:], [[0.25, 0, -0.25], [0, 0, 0]])
    assert_close(nn.log_softmax(np.array([0, -2000.0])), [0, -2000])


def test_cross_entropy_is_exact_on_large_logits_and_ruled_out_classes():
    x = np.array([[1e8, 1e8, -INF]], np.float32)
    for labels in ([1], [[0.0, 1.0, 0.0]]):
        loss, gradient = tape.value_and_grad(nn.cross_entropy)(x, labels)
        assert loss.dtype == np.float32
        assert_close([loss, gradient], [math.log(2), [[0.5, -0.5, 0]]], 1e-6)


def test_ignored_positions_count_for_nothing_even_if_nan():
    x = np.array([[0, 0], [np.nan, 0]])
    loss = tape.value_and_grad(lambda x, labels: nn.cross_entropy(x, labels, ignore_index=-100))
    assert_close(loss(x, [0, -100]), [math.log(2), [[-0.5, 0.5], [0, 0]]])
    assert_close(loss(x, [-100, -100]), [0, np.zeros((2, 2))])


def test_half_precision_is_summed_in_single():
    x = np.tile(np.array([300, -300], np.float16), 35_000)
    assert nn.layer_norm(x)[:2].tolist() == [1, -1]
    assert_close(nn.cross_entropy(np.zeros_like(x), 0), math.log(x.size), 1e-3)


def test_normalisation_survives_a_large_mean():
    x = np.array([[1e6 - 1], [1e6 + 1]], np.float32)
    assert_close([nn.layer_norm(x, axis=0), nn.batch_norm(x)], [[[-1], [1]]] * 2, 1e-4)


def test_batch_norm_moves_its_running_statistics_only_while_training():
    x = normal(6, 2, 3)
    running = [Variable(value, trainable=False) for value in (np.zeros(2), np.ones(2))]
    tape.grad(lambda x: nn.batch_norm(x, None, None, *running, momentum=0.25).sum())(x)
    nn.batch_norm(x + 5, None, None, *running, training=False)
    assert_close(running, [0.25 * x.mean((0, 2)), 0.75 + 0.25 * x.var((0, 2), ddof=1)])


def test_a_query_that_sees_no_key_gives_zeros():
    mask = np.array([[True, False], [False, False]])
    y, pullback = tape.vjp(lambda *qkv: nn.attention(*qkv, mask), *(x := normal(3, 2, 4)))
    assert_close(y, [x[2, 0], np.zeros(4)])
    assert_close(
        pullback(np.ones((2, 4))), [np.zeros((2, 4)), np.zeros((2, 4)), [[1] * 4, [0] * 4]]
    )


@pytest.mark.parametrize("stride", [1, 2])
def test_ties_in_max_pool_share_equally(stride):
    gradient = slope(lambda x: nn.max_pool(x, 2, stride), np.ones((1, 1, 2, 2)))
    assert_close(gradient, np.full((1, 1, 2, 2), 0.25))


def test_same_padding_puts_the_odd_zero_last():
    x, w = np.array([[1.0, 2, 3, 4, 5]]), np.array([[[1.0, 10]]])
    assert_close(nn.conv(x, w, padding="same"), [[21, 32, 43, 54, 5]])
    assert_close(nn.conv(x, w, padding="same", stride=2), [[21, 43, 5]])
    assert_close(nn.conv(x, w, padding="same", dilation=2), [[20, 31, 42, 53, 4]])
    assert_close(nn.conv(x, w, padding="valid"), [[21, 32, 43, 54]])


def test_an_empty_batch_has_a_gradient_of_zero():
    x = np.zeros((0, 2, 4, 4))
    gradient = slope(lambda w: nn.max_pool(nn.conv(x, w, padding=1), 2), normal(3, 2, 3, 3))
    assert_close(gradient, np.zeros((3, 2, 3, 3)))


@pytest.mark.parametrize(
    ("layer", "arrays"),
    [
        (nn.relu, 1 / 8),
        *[(f, 1) for f in (*SMOOTH, nn.softmax, nn.log_softmax)],
        (lambda x: nn.cross_entropy(x, np.zeros(x.shape[:-1], int)), 1),
        (lambda x: nn.layer_norm(x, Variable(normal(64)), Variable(normal(64))), 1),
        (lambda x: nn.batch_norm(x, Variable(normal(4)), Variable(normal(4))), 1),
        (lambda x: nn.dropout(x, 0.5, np.random.default_rng(0)), 1 / 8),
        (lambda x: nn.conv(x, Variable(normal(4, 4, 3, 3)), padding=1), 1),
        (lambda x: nn.conv(x, Variable(normal(4, 1, 3, 3)), padding=1, groups=4), 1),
        (lambda x: nn.max_pool(x, 2), 1.25),
        (lambda x: nn.avg_pool(x, 2), 0),
        (lambda x: nn.attention(*[x[..., :1] + 1] * 3, causal=True), 1),
    ],
)
def test_a_layer_saves_at_most_one_array_of_its_size(layer, arrays):
    with tape.Tape() as t:
        x = t.watch(normal(2, 4, 64, 64))
        y = layer(x)
    assert t.nbytes <= (arrays + 0.15) * x.nbytes
    assert t.gradient(y, x, normal(*y.shape)).any()


def test_dropout_drops_at_its_rate_and_its_gradient_has_the_same_mask():
    x, rng = np.ones(20_000, np.float32), np.random.default_rng(0)
    y, pullback = tape.vjp(lambda x: nn.dropout(x, 0.2, rng), x)
    assert y.dtype == np.float32
    assert np.unique(y).tolist() == [0, 1.25]
    assert abs(np.mean(y == 0) - 0.2) < 0.01
    assert_close(pullback(x)[0], y)
    assert_close(nn.dropout(x, 0.2, tape.numpy.random.default_rng(0)), y)
    assert (nn.dropout(x, 0.2, rng) != y).any()


def test_dropout_at_its_ends():
    x = np.array([1, INF])
    assert nn.dropout(x, 0, None) is nn.dropout(x, 0.5, None, training=False) is x
    assert_close(nn.dropout(x, 1, np.random.default_rng(0)), [0, 0])


def test_under_vmap_each_example_has_its_own_mask():
    rng = np.random.default_rng(0)
    gradients = tape.vmap(tape.grad(lambda x: nn.dropout(x, 0.5, rng).sum()))(np.ones((4, 64)))
    assert len(np.unique(gradients, axis=0)) == 4


@pytest.mark.parametrize("x", [np.ones(64), np.zeros(64)])
def test_recompute_over_dropout_is_right_or_loud(x):
    rng = np.random.default_rng(0)
    with pytest.raises(TapeError, match="random numbers"):
        slope(tape.recompute(lambda x: nn.dropout(x, 0.5, rng)), x)
    seeded = tape.recompute(lambda x: nn.dropout(x, 0.5, np.random.default_rng(1)))
    assert_close(slope(seeded, x), seeded(np.ones(64)))


IMAGE, MATRIX = np.ones((1, 2, 4, 4)), np.ones((3, 2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.relu(1j), TapeError, "real numbers"),
        (lambda: nn.gelu(1, "fast"), TapeError, "approximate"),
        (lambda: nn.cross_entropy(MATRIX, [0, 1, 2]), IndexError, "from 0 to 1"),
        (lambda: nn.cross_entropy(MATRIX, tape.tensor([0, 1, -1])), IndexError, "ignore_index"),
        (lambda: nn.cross_entropy(MATRIX, [[0], [1], [1]]), TapeError, r"labels of shape \(3,\)"),
        (lambda: nn.cross_entropy(MATRIX, [0.0, 1, 1]), TapeError, "integer labels"),
        (lambda: nn.cross_entropy(MATRIX, MATRIX, reduction="avg"), TapeError, "reduction"),
        (lambda: nn.embedding(MATRIX, [-1]), IndexError, "from 0 to 2"),
        (lambda: nn.embedding([0, 1], MATRIX), TapeError, "must be integers"),
        (lambda: nn.layer_norm(MATRIX, np.ones(3)), TapeError, r"shape \(2,\)"),
        (lambda: nn.batch_norm(MATRIX[:1]), TapeError, "at least two"),
        (lambda: nn.batch_norm(MATRIX, training=False), TapeError, "running_mean"),
        (lambda: nn.batch_norm(MATRIX, None, None, *MATRIX[:2]), TapeError, "must be Variables"),
        (lambda: nn.dropout(MATRIX, 0.5, 0), TapeError, "default_rng"),
        (lambda: nn.dropout(MATRIX, 1.5, None), TapeError, "from 0 to 1"),
        (lambda: nn.dropout(MATRIX, tape.tensor(np.nan), None), TapeError, "from 0 to 1"),
        (lambda: nn.attention(MATRIX, MATRIX.T, MATRIX), TapeError, "needs the shapes"),
        (lambda: nn.attention(*[MATRIX] * 3, np.ones((3, 3), int)), TapeError, "mask == 1"),
        (lambda: nn.attention(*[MATRIX] * 3, np.ones((2, 3, 3))), TapeError, "broadcasts to"),
        (lambda: nn.conv(IMAGE, np.ones((1, 3, 2, 2))), TapeError, "has 2 channels"),
        (lambda: nn.conv(IMAGE, np.ones((3, 1, 2, 2)), groups=2), TapeError, "divide the outputs"),
        (lambda: nn.conv(IMAGE, MATRIX), TapeError, "needs the shapes"),
        (lambda: nn.conv(IMAGE, IMAGE, dilation=2), TapeError, "does not fit in a space"),
        (lambda: nn.conv(IMAGE, IMAGE, stride=0), TapeError, "stride must be a positive"),
        (lambda: nn.conv(IMAGE, IMAGE, padding="full"), TapeError, "padding must be"),
        (lambda: nn.conv(IMAGE, IMAGE, padding=(1, 1, 1)), TapeError, "padding must be"),
        (lambda: nn.conv(IMAGE, IMAGE, np.ones(2)), TapeError, "bias of conv"),
        (lambda: nn.max_pool(MATRIX, 2), TapeError, "Pooling needs"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "layer",
    [
        *SMOOTH,
        lambda x: nn.layer_norm(x, x[0, 0, 0]),
        lambda x: nn.conv(x, x[:, :, :3, :3], stride=2, padding=1),
    ],
)
def test_large_arrays_get_what_small_ones_do(layer):
    x = normal(2, 3, 48, 48)
    result = layer(tape.tensor(x))
    assert_close(result, layer(x))
    result += 1
    check_gradients(layer, x, order=2)


def test_smoothing_of_zero_is_none_in_a_compiled_step_with_a_ruled_out_class():
    @tape.function
    def loss(logits, share):
        return nn.cross_entropy(logits, np.array([0]), label_smoothing=share)

    logits = np.array([[0, 0, -INF]])
    assert_close([loss(logits, 0.0), loss(logits, 0.0)], [math.log(2)] * 2)
    assert loss(logits, 0.1) == INF
