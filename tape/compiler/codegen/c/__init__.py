"""A schedule's kernels as C for the host."""
