"""Symbolic derivation of EM from a model's density."""
