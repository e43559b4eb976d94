"""From primitives on arrays to scalar code.

region            the back end whose symbols are values and views of scalar code
arrays, sizes     views whose offset and length may vary
primitives, small_matrices
                  the code for each op
callbacks         the ops that have none
"""
