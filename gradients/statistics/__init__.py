"""The derivative rules of `ops/statistics/`."""
