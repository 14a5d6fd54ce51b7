import numpy as np
import pytest

from probkit._input import symbols


@pytest.mark.parametrize("names", [(0, 1, 2), (0, 2, 1), (1, 0, 2, "a"), [0, 1, 2]])
@pytest.mark.parametrize("size", [0, 3, 300])
def test_integers_are_encoded_by_value_in_any_category_order(names, size):
    column = (np.arange(2 * size) % 3)[::2]
    assert [
        names[code] for code in symbols.encode_categories(column, names, "symbol", str)
    ] == column.tolist()


@pytest.mark.parametrize("value", [-1, 3, 2**32, -(2**63)])
def test_out_of_range_integer_is_unknown(value):
    with pytest.raises(ValueError, match=f"unknown symbol {value} at 1"):
        symbols.encode_categories(np.array([0, value, 2]), (0, 1, 2), "symbol", str)
