"""Optimisers over nests of Variables, gradient clipping, and batches made in the background."""

from tape.optim._clipping import clip_by_global_norm
from tape.optim._optimisers import SGD, Adam, AdamW
from tape.optim._prefetch import prefetch

__all__ = ["SGD", "Adam", "AdamW", "clip_by_global_norm", "prefetch"]
