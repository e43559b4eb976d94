"""The derivative rules of `ops/manipulation/`."""
