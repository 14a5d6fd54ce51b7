"""The EM optimizer, its convergence test, and the base class of the estimators that use it."""
