"""What makes a Tensor behave as an ndarray: its methods, and the keywords of ufuncs."""
