"""Series and DataFrames that carry gradients. This loads as soon as tape and pandas both have.

array        the ExtensionArray that holds a Tensor as a column
statistics   reductions that skip gaps, for columns, groups and windows
columns      how a Tensor becomes a column, and columns a Tensor
methods      what pandas computes without asking its columns: ufuncs of frames, correlations
windows      `rolling`, `expanding` and `ewm`
adapter      what the engine knows of pandas

pandas' extension interface covers what happens to a column once it exists. It has no hook for
making one from a foreign array, or for windows. There we `override` its methods, while recording.
"""

from tape.interop.pandas import columns, methods, windows  # noqa: F401 (they override methods)
from tape.interop.pandas.adapter import ADAPTER

__all__ = ["ADAPTER"]
