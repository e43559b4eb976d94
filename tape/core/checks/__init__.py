"""Special cases in which a plain tape would be silently wrong. Each is corrected or raises.

exits        the ways in which a value can leave its Tensor
blame        which of SciPy's functions an error about such an exit should name
unrecorded   uses of a tracked value that its recorder will not see
sharing      values that other threads use while a recorder is open
type_tests   what `isinstance` says of a Tensor
callers      how a Tensor gets SciPy's sparse operators to give way
foreign      other libraries' arrays that have arithmetic of their own
interrupts   how Ctrl-C gets out of finalizers, and waits for an update to end
decisions    comparisons of tracked values, and the bisections among them
cusps        the curvature of functions of a length that is zero
examples     random draws for each example of a batch
checksums    whether a second run of some code gave the same values as the first
routes       how that second run compiles the same calls as the first
"""
