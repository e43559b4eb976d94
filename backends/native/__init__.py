"""What native code on the host stands on: the C compiler, its cache, and NumPy's BLAS."""
