"""The derivative rules of `ops/signal/`."""
