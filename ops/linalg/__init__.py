"""Ops for matrix products, factorisations, solves and norms."""
