"""`tape.function`. docs/compiler.md is its map; the modules read best in this order.

function     choosing between a trace that fits, a new one, and none
arguments    a call's signature, with the `attributes` of objects
capture      one run on symbols: `tracer`, with `layouts`, `floats`, `reach` and `randomness`
graph        what that leaves
replay       running it through NumPy
residence    which values are on a device; `device_replay` and `devices` run such a graph
variant      a trace with its program, and the writes that follow a run
adjoint      a compiled call as one op on a tape

nodes        the form that the passes work on, with `charts` and `expressions`
pipeline     the passes: `lowering`, `dead_code`, `inlining`, `grouping`, `chunking`, `kernels`,
             `bands` and `arena`
native       C for the result, and the table and runtime that call it
cuda         the same for a GPU: CUDA C, launched as CUDA graphs
explain      all of that, in words
"""
