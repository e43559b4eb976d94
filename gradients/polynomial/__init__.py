"""The derivative rules of `ops/polynomial/`."""
