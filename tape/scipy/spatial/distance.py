"""`scipy.spatial.distance`, with its metrics for real vectors differentiable."""

from tape.scipy import _twins

__getattr__ = _twins.export("scipy.spatial.distance", globals())
