"""Subclasses of ndarray that carry gradients, masked arrays and `numpy.matrix` among them.

carrier      an instance of a user's class, with a Tensor where its memory would be
protocols    which of NumPy's ufuncs and functions keep a subclass
adapter      what the engine knows of subclasses
deference    how plain masked arrays and sparse matrices give way
rebinding    NumPy's own Python code, run on Tensors
masked       `numpy.ma`
matrices     `numpy.matrix`
"""

from tape.interop.subclasses import protocols  # noqa: F401 (completes Carrier)
from tape.interop.subclasses.adapter import adapter_of
from tape.interop.subclasses.carrier import Carrier, carry

__all__ = ["Carrier", "adapter_of", "carry"]
