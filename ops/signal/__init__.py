"""Ops for Fourier transforms, convolutions, filters and interpolation."""
