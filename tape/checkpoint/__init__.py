"""Nests of arrays in safetensors files, which hold no code and which other libraries can read.

A tensor's name is the keys that lead to it, joined by dots: `params.layers.0.weight`.
"""

from tape.checkpoint._nests import load, restore, save
from tape.checkpoint._reader import Reader

__all__ = ["Reader", "load", "restore", "save"]
