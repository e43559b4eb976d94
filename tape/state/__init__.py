"""The Python state that a function can reach, and whether it has changed.

`function` guards its traces with it, and `custom_gradient` and `recompute` use it to notice a
change between the forward pass and the backward one.

bytecode   the names that a code object uses, and how
libraries  which code is the user's, and what is known about other libraries' objects
records    one remembered piece of state, which can be compared and put back
walk       finding those pieces, where the names that code uses meet the objects that it reaches
snapshot   the walk's result, and what it does with each kind of object
running    following the code that really runs, and asking what other threads do
pullbacks  the guard on a custom rule's pullback
rewinding  running a function again with the state that it first had
"""
