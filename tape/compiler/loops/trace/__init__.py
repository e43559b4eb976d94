"""Tracing a loop's body once, with the Python state that it changes.

rolling           whether to roll a loop; `policy` holds what one trace may roll
looping           the trials that find what a body carries, with `carries`, `lists` and `aliases`
control           branches, and the Python state that a block changes
loop_trace        what goes into the outermost loop, and what comes out
sites             a loop or a branch in the user's code
sequences, subscripts, python_numbers, python_functions
                  what Python itself does with a traced counter
"""
