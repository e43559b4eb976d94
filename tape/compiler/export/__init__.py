"""A traced function as a folder of plain C, and that folder as a function again.

docs/export.md describes the folder. The stages, in order:

exporting    traces the function with all its branches, and refuses what would need Python
signature    the nests of its arguments and results, as JSON
lowering     turns the graph into the loop compiler's scalar code, in parts
loops        the calls of a rolled loop's passes, with room for their stacks
routines     the ops that are written by hand, in c/
procedures   each part and each pass as a C function
interface    the header, the entry point and the data
folder       the files on disk, with their manifest
loading      compiles a folder, and calls it
"""
