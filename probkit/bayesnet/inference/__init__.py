"""Exact inference in floating point, by variable elimination."""
