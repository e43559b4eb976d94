"""Source code for a schedule's kernels: C for the host, and CUDA C for a GPU."""
