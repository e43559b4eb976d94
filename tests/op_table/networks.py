"""`tape.nn`, against its definitions written out in plain NumPy."""

import math

import numpy as np

from tape import nn
from tests.op_table.rows import POSITIVE, Input, Picker, Row, args, one_array


def row(f, draw, reference, name=""):
    """A layer promises its values, but no memory order."""
    name = f"nn.{name or f.__name__}"
    return Row(f, draw, name=name, reference=reference, same_layout=False)


def gelu(x, approximate):
    if approximate:
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * np.vectorize(math.erfc, [x.dtype])(-x / math.sqrt(2)) / 2


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def classification(pick):
    shape = pick.shape(1, min_side=1)
    axis = pick.axis(shape)
    options = {
        "axis": axis,
        "label_smoothing": pick.choice(0.0, 0.2),
        "reduction": pick.choice("mean", "sum", "none"),
    }
    if not pick.int(0, 2):
        return args(Input(shape), Input(shape, 0.1, 1), **options)
    labels = np.asarray(pick.ints(tuple(np.delete(shape, axis)), 0, shape[axis] - 1))
    return args(Input(shape), labels, ignore_index=pick.choice(None, 0), **options)


def cross_entropy(x, labels, axis, label_smoothing, reduction, ignore_index=None):
    classes, counted = x.shape[axis], np.True_
    if labels.dtype.kind == "i":
        counted = labels != ignore_index
        labels = np.moveaxis(np.eye(classes, dtype=x.dtype)[labels], -1, axis)
    labels = (1 - label_smoothing) * labels + label_smoothing / classes
    losses = -(labels * np.log(softmax(x, axis))).sum(axis) * counted
    count = max(int(np.broadcast_to(counted, losses.shape).sum()), 1)
    return {"mean": losses.sum() / count, "sum": losses.sum(), "none": losses}[reduction]


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.1)


def layers(pick):
    shape = pick.shape(1, min_side=1)
    axis = tuple(range(-pick.int(1, len(shape)), 0))
    weight, bias = (pick.choice(Input(shape[axis[0] :]), None) for _ in range(2))
    return args(Input(shape), weight, bias, axis=axis, eps=0.1)


def layer_norm(x, weight, bias, axis, eps):
    return standardised(x, axis) * (1 if weight is None else weight) + (0 if bias is None else bias)


def batches(pick):
    shape = pick.shape(2, min_side=2)
    axis, training = pick.axis(shape), pick.bool()
    vector = (shape[axis],)
    running = () if training else (Input(vector), Input(vector, *POSITIVE))
    options = {"training": training, "axis": axis, "eps": 0.1}
    return args(Input(shape), Input(vector), Input(vector), *running, **options)


def batch_norm(x, weight, bias, mean=None, variance=None, *, training, axis, eps):
    x = np.moveaxis(x, axis, -1)
    others = tuple(range(x.ndim - 1))
    y = standardised(x, others) if training else (x - mean) / np.sqrt(variance + eps)
    return np.moveaxis(y * weight + bias, -1, axis)


def sequences(pick):
    lead, (queries, keys, depth, width) = pick.shape(0, 2, 1, 2), pick.shape(4, 4, 1, 3)
    visible = pick.mask((queries, keys)) | (np.arange(keys) == 0)
    return args(
        Input((*lead, queries, depth)),
        Input((*pick.broadcastable(lead), keys, depth)),
        Input((*pick.broadcastable(lead), keys, width)),
        pick.choice(visible, Input((queries, keys)), None),
        causal=pick.bool(),
    )


def attention(q, k, v, mask, causal):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores[(..., *np.triu_indices(scores.shape[-2], 1, scores.shape[-1]))] = -np.inf
    return softmax(scores, -1) @ v


def geometry(pick, dilated):
    """The lengths of a space, and the sizes, strides, dilations and padding of windows that fit."""
    rank = pick.choice(2, 1, 3)
    sizes, stride = (pick.shape(rank, rank, 1, 2 if rank == 3 else 3) for _ in range(2))
    dilation = pick.shape(rank, rank, 1, 2 if dilated else 1)
    padding = [(pick.int(0, k // 2), pick.int(0, k // 2)) for k in sizes]
    extra = 6 if rank == 1 else 2
    lengths = [d * (k - 1) + 1 + pick.int(0, extra) for k, d in zip(sizes, dilation, strict=True)]
    return lengths, sizes, stride, dilation, padding


def windows(x, sizes, stride, dilation, padding, fill):
    """An array of shape (batch, channels, *positions, *window), read element by element."""
    x = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=fill)
    axes = zip(x.shape[2:], sizes, stride, dilation, strict=True)
    counts = [len(range(0, n - d * (k - 1), s)) for n, k, s, d in axes]
    grid, rank = np.indices((*counts, *sizes)), len(sizes)
    return x[(..., *[grid[i] * stride[i] + grid[rank + i] * dilation[i] for i in range(rank)])]


def convolutions(groups, width):
    def draw(pick):
        lengths, sizes, stride, dilation, padding = geometry(pick, dilated=True)
        channels, outputs = width or pick.int(1, 2), groups * pick.int(1, 2)
        return args(
            Input((pick.choice(2, 1), groups * channels, *lengths)),
            Input((outputs, channels, *sizes)),
            pick.choice(Input((outputs,)), None),
            stride=stride,
            padding=padding,
            dilation=dilation,
            groups=groups,
        )

    return draw


def conv(x, w, bias, stride, padding, dilation, groups):
    seen, rank = np.split(windows(x, w.shape[2:], stride, dilation, padding, 0), groups, 1), w.ndim
    summed = [1, *range(2 - rank, 0)]
    parts = [
        np.tensordot(a, b, (summed, summed)) for a, b in zip(seen, np.split(w, groups), strict=True)
    ]
    return np.moveaxis(np.concatenate(parts, -1) + (0 if bias is None else bias), -1, 1)


def pools(pick):
    lengths, sizes, stride, _, padding = geometry(pick, dilated=False)
    return args(Input((2, pick.int(1, 2), *lengths)), sizes, pick.choice(None, stride), padding)


def pool(reduce, fill):
    def reference(x, sizes, stride, padding):
        seen = windows(x, sizes, stride or sizes, [1] * len(sizes), padding, fill)
        return reduce(seen, tuple(range(-len(sizes), 0)))

    return reference


ROWS = [
    row(nn.relu, one_array(1), lambda x: np.maximum(x, 0)),
    row(nn.gelu, one_array(approximate=False), gelu),
    row(nn.gelu, one_array(approximate=True), gelu, "gelu with tanh"),
    row(nn.silu, one_array(), lambda x: x / (1 + np.exp(-x))),
    row(nn.softmax, one_array(1, axis=Picker.axis), softmax),
    row(
        nn.log_softmax,
        one_array(1, 3, 1, axis=Picker.axis),
        lambda x, axis: np.log(softmax(x, axis)),
    ),
    row(nn.cross_entropy, classification, cross_entropy),
    row(nn.layer_norm, layers, layer_norm),
    row(nn.batch_norm, batches, batch_norm),
    row(nn.attention, sequences, attention),
    row(
        nn.embedding,
        lambda pick: args(Input((4, 3)), np.asarray(pick.ints(pick.shape(), 0, 3))),
        lambda table, indices: table.take(indices, 0),
    ),
    row(nn.conv, convolutions(1, None), conv),
    row(nn.conv, convolutions(2, 2), conv, "conv in groups"),
    row(nn.conv, convolutions(2, 1), conv, "conv depthwise"),
    row(nn.max_pool, pools, pool(np.max, -np.inf)),
    row(nn.avg_pool, pools, pool(np.mean, 0)),
]
