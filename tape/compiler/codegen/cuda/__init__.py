"""A schedule's kernels as CUDA C. docs/devices.md says how this code has been tested."""
