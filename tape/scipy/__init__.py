"""SciPy's functions, differentiable."""
