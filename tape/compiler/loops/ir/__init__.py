"""Scalar code: its `statements`, and the `builder` and `copier` that make it."""
