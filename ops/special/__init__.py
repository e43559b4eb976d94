"""`scipy.special`. Loaded, through `gradients.special`, only once SciPy is in use."""
