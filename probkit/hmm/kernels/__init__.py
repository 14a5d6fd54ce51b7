"""The forward, backward and Viterbi recursions on log-densities, independent of the emission family.

`recursions` is the entry point. It cuts the rows into `blocks`, converts each to the `simd_layout`, and calls
the compiled kernels.
"""
