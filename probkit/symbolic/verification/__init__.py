"""Numerical checks of printed formulas and of compiled updates."""
