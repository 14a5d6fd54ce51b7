"""The logarithms of the filtered probabilities, from a forward pass in extended range."""

import numpy as np

from probkit._compiler import simd
from probkit._compiler.jit import disable_reference_counting, jit_strict
from probkit._utils.arrays import FloatArray
from probkit.hmm.kernels.extended_range import LOG_2
from probkit.hmm.kernels.forward import LOG_DENSITY, PREDICTED_EXPONENT, PREDICTED_MANTISSA

# Terms are clamped to exp(-200), which avoids subnormal numbers and cannot change a sum that includes 1.
_MIN_LOG_TERM = -200.0


@disable_reference_counting
@jit_strict
def fill_log_filtered(work: FloatArray, n_steps: int, n_states: int) -> None:
    """Overwrite the PREDICTED_MANTISSA layer of `work` with the normalized log α.

    `run_forward` must have filled `work` with an infinite threshold.
    """
    simd.disable_unrolling()
    for step in range(n_steps):
        max_density, maximum, total = simd.splat(-np.inf), simd.splat(-np.inf), simd.splat(0)
        for j in range(n_states):
            max_density = simd.maximum(simd.load(work, (LOG_DENSITY, step, j, 0)), max_density)
        for j in range(n_states):
            value = simd.log(simd.load(work, (PREDICTED_MANTISSA, step, j, 0)))
            value += simd.load(work, (PREDICTED_EXPONENT, step, j, 0)) * LOG_2
            value += simd.load(work, (LOG_DENSITY, step, j, 0)) - max_density
            simd.store(work, (PREDICTED_MANTISSA, step, j, 0), value)
            maximum = simd.maximum(value, maximum)
        for j in range(n_states):
            offset = simd.load(work, (PREDICTED_MANTISSA, step, j, 0)) - maximum
            total += simd.exp(simd.maximum(offset, _MIN_LOG_TERM))
        log_total = simd.log(total)
        for j in range(n_states):
            offset = simd.load(work, (PREDICTED_MANTISSA, step, j, 0)) - maximum
            simd.store(work, (PREDICTED_MANTISSA, step, j, 0), offset - log_total)
