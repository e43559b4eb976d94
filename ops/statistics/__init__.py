"""Ops for averages, quantiles and histograms."""
