"""The optimisations of scalar code."""
