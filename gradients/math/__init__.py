"""The derivative rules of `ops/math/`."""
