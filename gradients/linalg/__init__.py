"""The derivative rules of `ops/linalg/`."""
