import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probkit._compiler import simd
from probkit._compiler.jit import jit


@jit
def compute_exp(x, out):
    for i in range(0, len(x), simd.WIDTH):
        simd.store(out, i, simd.exp(simd.load(x, i, len(x) - i)), len(x) - i)


@jit
def compute_reductions(table):
    row = simd.load(table, (1, 2))
    scaled = simd.where((row > 13) & (row != 15), 2 * row, 0.5) - simd.sqrt(simd.splat(4))
    float32_row = simd.load_float32(table, (0, 0), 3)
    return (
        simd.reduce_sum(scaled),
        simd.reduce_max(simd.minimum(row, 18.5)),
        simd.reduce_min(simd.maximum(row, 13)),
        simd.pack_mask(row <= 13),
        simd.extract_lane(row, 3),
        simd.reduce_sum(float32_row * float32_row),
    )


def test_exp_matches_numpy_and_store_respects_the_count():
    x = np.append(np.linspace(-708, 709, 100_001), [-709, -1e300, -np.inf, np.nan])
    out = np.full(len(x) + 3, 7.0)
    compute_exp(x, out)
    assert_allclose(out[:-7], np.exp(x[:-4]), rtol=3e-16)
    assert_array_equal(out[-7:], [0, 0, 0, np.nan, 7, 7, 7])


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8])
def test_vector_operations_match_scalar_arithmetic(dtype):
    table = np.arange(20, dtype=dtype).reshape(2, 10)
    assert compute_reductions(table) == (2 * (14 + 16 + 17 + 18 + 19) + 1.5 - 16, 18.5, 13, 0b11, 15, 5)


@jit
def compute_log(x, out):
    for i in range(0, len(x), simd.WIDTH):
        simd.store(out, i, simd.log(simd.load(x, i, len(x) - i)), len(x) - i)


def test_log_matches_numpy_down_to_subnormals():
    x = np.concatenate([np.logspace(-323, 308, 50_001), 1 + np.linspace(-0.5, 1, 50_001), [1 + 1e-15, 0]])
    out = np.empty(len(x))
    compute_log(x, out)
    assert_allclose(out[:-1], np.log(x[:-1]), rtol=3e-16)
    assert out[-1] == -np.inf


@jit
def transpose_tile(source, target):
    simd.transpose(source, (1, 2), 5, 3, target, (0, 1))


def test_transpose_pads_short_rows_with_zeros():
    source, target = np.arange(30, dtype=np.float32).reshape(6, 5), np.full((4, 10), 7.0)
    expected = target.copy()
    expected[:3, 1:6], expected[:3, 6:9] = source[1:, 2:].T, 0
    transpose_tile(source, target)
    assert_array_equal(target, expected)
