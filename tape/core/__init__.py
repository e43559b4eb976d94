"""The engine. docs/architecture.md is its map. Each module imports only those listed before it.

table           how the core reaches ops and its own folders without importing them
tensor          an array with an identity
op              what an op and its rules are
recording       who is recording, here and now
operation       the wrapper that runs and records an op
saved           values kept for backward
gradient_tape   what was recorded, and when it may be forgotten
vspace          all arithmetic on gradients
pending         the gradients that are still being summed
backward        the walk from targets to sources

The folders plug into these modules, and can be read afterwards in any order.
"""
