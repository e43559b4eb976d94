"""Scattered addition."""

from tape.backends.protocol import Kernel

KERNELS: dict[str, Kernel] = {}
