"""A loop as C, and running it.

writer, elements  statements as C, which exported functions share
source            the C that runs inside Python
kernels           that C, compiled
checkpoints       what bounds the memory of a gradient
"""
