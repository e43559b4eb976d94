"""The tangent and the adjoint of scalar code.

rules     which values have derivatives, and the tape's own rules on scalars
tangent   forward mode
adjoint   reverse mode, as if every forward value were at hand
saving    which of those values to push, and which to compute again
stacks    the pushes and pops
"""
