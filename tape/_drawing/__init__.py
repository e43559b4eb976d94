"""`Tape.draw`: the graph as a listing, with a rail for each value from its op to its readers."""

from tape._drawing.listing import listing
from tape._drawing.svg import Drawing, render

__all__ = ["Drawing", "listing", "render"]
