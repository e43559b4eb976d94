from tape.backends import Array, Shape
from tape.gradients.registry import rule
from tape.ops.signal import signals as ops


@rule(ops.convolution_window, wrt="x")
def convolution_x(g: Array, y: Array, x_shape: Shape, start: int) -> Array:
    return ops.convolution_window(g, y[::-1], start=len(y) - 1 - start, size=x_shape[0])


@rule(ops.convolution_window, wrt="y")
def convolution_y(g: Array, x: Array, y_shape: Shape, start: int) -> Array:
    return convolution_x(g, x, y_shape, start)
