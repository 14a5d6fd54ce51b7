"""Conversion and validation of users' data and arguments."""
