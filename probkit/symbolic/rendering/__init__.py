"""Derivations and formulas as text, LaTeX and Markdown."""
