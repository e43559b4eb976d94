"""Rolled loops: a loop's body is traced once, and the whole loop becomes one op that runs in C.

docs/loops.md is the map. The stages, in order:

trace        runs the body on symbols, and finds what it carries
lowering     turns each primitive into scalar code, in the form that `ir` defines
passes       optimise that code
derivatives  differentiate it
runtime      writes it as C, and runs it
rolled       the result, as a function of arrays
operations   that function and its gradient, as primitives for the tapes outside
"""
