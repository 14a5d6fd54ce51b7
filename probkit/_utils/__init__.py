"""Utilities that are independent of any model."""
