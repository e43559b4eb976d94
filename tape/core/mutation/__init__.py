"""Views and in-place writes, and how the values that a tape has saved survive them.

window      where in an array a view lies
journal     the way back from a written buffer to the values that were saved
storage     views, and the guard that lets writes happen in place
writes      a write as a recorded op
places      what the rule of a write does to a gradient
snapshots   copies of plain arrays, whose writes no tape can see
"""
