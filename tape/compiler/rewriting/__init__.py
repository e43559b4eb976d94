"""The front end: the user's functions, rewritten so that a trace can see their loops and branches.

Python decides an `if` and counts a `for` by itself, so a trace would only see the ops that ran.
While tracing, each function is therefore replaced by a copy whose control flow calls `hooks`. On
ordinary values the hooks do just what Python does.

functions  finding a function's source, and making the copy
rewriter   the change to its syntax tree
liveness   which variables are still needed at each statement
hooks      what the copy calls
calls      what a call in the copy calls in its turn
"""
