"""The compiled kernels of the families, and their Python entry points."""
