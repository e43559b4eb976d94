"""The engine. docs/architecture.md is its map; the modules read best in this order.

tensor          an array with an identity
recording       who is recording, here and now
op              what an op and its rules are
operation       the one wrapper through which every op runs
gradient_tape   what was recorded, and when it may be forgotten
pending         the gradients that are still being summed
backward        the walk from targets to sources
vspace          all arithmetic on gradients
storage         views, and the guard that lets writes happen in place
writes          a write as a recorded op
saved           values kept for backward
shortcuts       `operation` and `gradient_tape` in one step, for small arrays
"""
