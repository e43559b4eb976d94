"""Ops for elementwise functions, reductions, scans and differences."""
