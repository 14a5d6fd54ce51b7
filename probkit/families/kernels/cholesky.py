"""A compiled Cholesky factorization. On a few rows, a LAPACK call costs more than the rest of an EM step."""

import numpy as np

from probkit._compiler.jit import jit
from probkit._utils.arrays import FloatArray


@jit
def factorize_cholesky(matrices: FloatArray) -> bool:
    """Overwrite each lower triangle with its Cholesky factor; return whether all are positive definite."""
    for k in range(len(matrices)):
        for i in range(matrices.shape[1]):
            for j in range(i + 1):
                dot_product = 0.0
                for column in range(j):
                    dot_product += matrices[k, i, column] * matrices[k, j, column]
                residual = matrices[k, i, j] - dot_product
                if j == i and not residual > 0:
                    return False
                matrices[k, i, j] = np.sqrt(residual) if j == i else residual / matrices[k, j, j]
    return True
