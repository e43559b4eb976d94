"""Values that hold Tensors. The engine knows only Tensors, so the transforms take these apart.

adapters   other libraries' arrays, such as a pandas Series
nest       tuples, lists, dicts and dataclasses
"""
