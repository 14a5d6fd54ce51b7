"""Compilation of kernels: decorators, SIMD intrinsics and the on-disk cache."""
