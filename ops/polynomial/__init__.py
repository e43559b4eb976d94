"""Ops for polynomials and series."""
