"""Recall: how far a stream's latest stretch is from the nearest one that it has had before."""
