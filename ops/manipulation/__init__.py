"""Ops for reshaping, indexing, joining, sorting and writing."""
