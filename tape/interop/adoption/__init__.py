"""What lies behind `tape.adopt`.

Note [Adoption]
An adopted package is not edited. While a transform is under way, each of its functions is led to a
copy that is compiled from the same source, with the same globals and cells. The copy passes what it
is about to call through a hook, which gives tape's counterpart of NumPy's, SciPy's and `math`'s
functions, and of `float`. The hook goes by the identity of the function, so it does not matter how
the package came by it: through an import at any place, a class, a default or a table.

While nothing records, the package's own code runs, and sees only the real libraries.

packages      which modules are adopted, and finding their functions
gates         how a call reaches the copy, and only while a transform is under way
rewriter      the change to a function's syntax tree
hooks         what the copy calls
counterparts  our versions of the libraries' functions
moves         writes of tracked values into plain arrays
jit           Numba's functions
displays      plots and progress bars
caches        `functools.lru_cache`
"""
