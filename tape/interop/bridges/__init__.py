"""A NumPy function as an op of another library's autodiff.

calls  the call on flat arrays, with its derivatives and batches, each of which is such a call too
torch  that as a `torch.autograd.Function`
jax    that as a JAX primitive
"""
