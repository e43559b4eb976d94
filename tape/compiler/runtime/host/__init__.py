"""Running compiled kernels on the host, from a table of calls."""
