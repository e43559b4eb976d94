"""Running compiled kernels on a GPU.

program      the kernels' operands, their launches, and the CUDA graphs that replay those
calls        the steps that the back end runs

Note [Addresses]
A CUDA graph freezes the arguments of its kernels, yet each call has new inputs, new outputs and a
new arena. So a kernel is given no address of those. An operand is a constant word that holds a slot
and an offset, and the slot is looked up in a small table on the card, which a launch at the start
of each call fills in. Python's floats travel in the same launch, and live in the table itself.
"""
