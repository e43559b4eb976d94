"""Softmax and its loss. Each saves one array: the exponentials."""

from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tape.backends import Array
from tape.errors import TapeError, describe
from tape.nn._arguments import check_fraction, check_positions, is_zero, setting, widened
from tape.ops.arrays import asarray, cast
from tape.ops.creation import stop_gradient
from tape.ops.manipulation.selection import take_along_axis
from tape.ops.math.elementwise import keep


def peak(x: Array, axis: Any) -> Array:
    """What to subtract so that nothing overflows. No result depends on it, so it is a constant."""
    return stop_gradient(np.max(x, axis, keepdims=True, initial=np.finfo(x.dtype).min))


def total(exponentials: Array, axis: Any) -> Array:
    """Their sum, or 1 for a row that was all -inf, which then gets weights of zero."""
    sums = np.sum(exponentials, axis, keepdims=True)
    return sums + (sums == 0)


def softmax(x: Any, axis: Any = -1) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`. A row that is all -inf gives zeros."""
    x, dtype = widened(x, "softmax")
    exponentials = np.exp(x - peak(x, axis))
    return cast(exponentials * (1 / total(exponentials, axis)), dtype)


def log_softmax(x: Any, axis: Any = -1) -> Array:
    """The logarithm of `softmax`, accurate where that would round to zero."""
    x, dtype = widened(x, "log_softmax")
    shifted = x - peak(x, axis)
    return cast(shifted - np.log(total(np.exp(shifted), axis)), dtype)


def cross_entropy(
    logits: Any,
    labels: Any,
    *,
    axis: int = -1,
    ignore_index: int | None = None,
    label_smoothing: Any = 0.0,
    reduction: Literal["mean", "sum", "none"] = "mean",
) -> Array:
    """The negative log-likelihood of `labels` under `softmax(logits, axis)`.

    Args:
        logits: A score for each class, along `axis`.
        labels: Classes, as integers in the shape of `logits` without `axis`, or probabilities, as
            floats in the shape of `logits`. A negative class raises.
        ignore_index: A label whose positions have no loss, and do not count in the mean.
        label_smoothing: The share of each label that is spread evenly over all classes.
        reduction: The "mean" or "sum" of the losses, or with "none" each of them.
    """
    if reduction not in ("mean", "sum", "none"):
        raise TapeError(f'reduction must be "mean", "sum" or "none", not {reduction!r}.')
    check_fraction(label_smoothing, "label_smoothing")
    (x, dtype), labels = widened(logits, "cross_entropy"), asarray(labels)
    axis = normalize_axis_index(axis, x.ndim)
    rows, counted = x.shape[:axis] + x.shape[axis + 1 :], None
    if labels.shape == rows and labels.dtype.kind in "iu":
        if ignore_index is not None:
            counted = labels != ignore_index
            labels = keep(labels, counted)
        losses = _of_classes(x, labels, axis)
    elif labels.shape == x.shape and labels.dtype.kind not in "iuc" and ignore_index is None:
        losses = _of_probabilities(x, cast(labels, x.dtype), axis)
    else:
        raise TapeError(
            f"cross_entropy: logits of shape {x.shape}, with classes along axis {axis}, need "
            f"integer labels of shape {rows}, or float probabilities of shape {x.shape} and no "
            f"ignore_index. The labels are {describe(labels)}."
        )
    if not is_zero(label_smoothing):
        share = setting(label_smoothing, x)
        spread = np.mean(log_softmax(x, axis), axis)
        # Either term may be infinite, and a compiled step cannot see that its share is zero.
        losses = keep(losses, np.not_equal(share, 1))
        losses = (1 - share) * losses - share * keep(spread, np.not_equal(share, 0))
    if counted is not None:
        losses = keep(losses, counted)
    if reduction == "none":
        return cast(losses[()], dtype)
    count = np.maximum(losses.size if counted is None else np.sum(counted), 1).astype(x.dtype)
    return cast(np.sum(losses) / count if reduction == "mean" else np.sum(losses), dtype)


def _of_classes(x: Array, labels: Array, axis: int) -> Array:
    advice = "If one of them marks positions to skip, pass it as ignore_index."
    check_positions(labels, x.shape[axis], "The labels of cross_entropy", advice)
    # Picked first, so that backward reaches it last and adds to a gradient that already exists.
    picked, top = take_along_axis(x, np.expand_dims(labels, axis), axis), peak(x, axis)
    return np.squeeze(np.log(total(np.exp(x - top), axis)) - (picked - top), axis)


def _of_probabilities(x: Array, probabilities: Array, axis: int) -> Array:
    logs = log_softmax(x, axis)
    ruled_out = (probabilities == 0) & (logs == -np.inf)
    return -np.sum(probabilities * keep(logs, ~ruled_out), axis)
