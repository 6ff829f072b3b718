"""Histograms of every kind, turned into a rate and quantiles."""
