"""`tape.function`. docs/compiler.md is its map; the parts read best in this order.

function   chooses between a trace that fits, a new one, and none
trace/     runs the function once on symbols, and guards the Python state that it read
rewriting/ makes the function's loops and branches visible to the trace
loops/     turns each long loop into one op, with its derivatives
ir/        the graph that a trace leaves, and the nodes that the passes work on
passes/    lower the graph to nodes, fuse those into kernels, and plan their memory
codegen/   writes the kernels as C or CUDA C
runtime/   runs the result, or replays the graph through NumPy
iteration  `iterate` as such a loop
explain    describes all of that in words
"""
