"""Plain values as JSON, with their types kept.

None, booleans, integers, finite floats, text and lists are stored as they are. Anything else is an
object with one key, which names its kind.
"""

import datetime
import math
import re
import sys
from collections.abc import Callable, KeysView, Mapping
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe

_ALIGNMENT = 64
_MAX_EXCESS_LENGTH = 2**20
_DTYPE = re.compile(r"[<|]([biufUS][1-9][0-9]{0,5}|[Mm]8\[\w+\])")
_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")

#: kind: (type, to JSON, from JSON). A subclass comes before its base.
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "fraction": (
        Fraction,
        lambda x: [x.numerator, x.denominator],
        lambda pair: Fraction(int(pair[0]), int(pair[1])),
    ),
    "decimal": (Decimal, str, Decimal),
    "range": (range, lambda span: [span.start, span.stop, span.step], lambda ends: range(*ends)),
    "datetime": (datetime.datetime, lambda value: value.isoformat(), datetime.datetime.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
}
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}


class ValueWriter:
    """Turns values into JSON, and collects their arrays' bytes."""

    def __init__(self) -> None:
        self.arrays = bytearray()
        self._written: dict[int, tuple[Any, Any]] = {}  # Every run of a fit shares the given arrays.

    def encode(self, value: Any) -> Any:
        """Return the JSON of a value."""
        if (
            value is None
            or type(value) in (bool, int, str)
            or (type(value) is float and math.isfinite(value))
        ):
            return value
        if isinstance(value, np.generic):
            return {"scalar": self._encode_array(np.asarray(value))}
        if isinstance(value, np.ndarray):
            return self._encode_array(value)
        if isinstance(value, list | KeysView):
            return [self.encode(item) for item in value]
        if isinstance(value, Mapping):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if type(value) in _COLLECTIONS.values():
            return {type(value).__name__: self.encode(list(value))}
        for kind, (scalar_type, to_json, from_json) in _SCALARS.items():
            if isinstance(value, scalar_type) and (value != value or from_json(to_json(value)) == value):
                return {kind: to_json(value)}
        if pandas := sys.modules.get("pandas"):  # The labels that pandas.cut and to_period make.
            if isinstance(value, pandas.Interval):
                return {"Interval": self.encode([value.left, value.right, value.closed])}
            if isinstance(value, pandas.Period):
                return {"Period": [value.ordinal, value.freqstr]}
        if isinstance(value, np.random.Generator):
            return {"generator": self.encode(value.bit_generator.state)}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.encode(value.get_state(legacy=False))}
        return self.encode_object(value)

    def encode_object(self, value: Any) -> Any:
        """Encode a frame, a series or a sparse matrix, with its labels."""
        if hasattr(value, "toarray"):
            return self._encode_array(value.toarray())
        if hasattr(value, "iloc") and value.ndim == 1:
            return {"Series": self.encode([value.to_numpy(), value.index.tolist()])}
        if hasattr(value, "iloc"):
            values = [column.to_numpy() for _, column in value.items()]
            return {"DataFrame": self.encode([values, value.index.tolist(), value.columns.tolist()])}
        if is_into_dataframe(value):
            frame = nw.from_native(value, eager_only=True)
            named = {column.name: column.to_list() for column in frame.iter_columns()}
            return {"frame": self.encode([named, frame.implementation.value])}
        if hasattr(value, "__array__"):
            return self._encode_array(np.asarray(value))
        raise TypeError(
            f"cannot save {value!r:.60}, of type {type(value).__name__}. Names and settings must be numbers, "
            "text, dates, arrays or collections of these."
        )

    def _encode_array(self, array: Any) -> Any:
        dtype = array.dtype.newbyteorder("<")
        if not _DTYPE.fullmatch(dtype.str):
            return {"objects": [list(array.shape), self.encode(array.ravel().tolist())]}
        if id(array) not in self._written:
            self.arrays += bytes(-len(self.arrays) % _ALIGNMENT)
            self._written[id(array)] = array, {"array": [dtype.str, list(array.shape), len(self.arrays)]}
            self.arrays += array.astype(dtype, copy=False).tobytes()
        return self._written[id(array)][1]


class ValueReader:
    """The inverse of `ValueWriter`, for untrusted JSON."""

    def __init__(self, arrays: bytearray) -> None:
        self._arrays = arrays

    def decode(self, node: Any) -> Any:
        """Return the value that a JSON node encodes."""
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind == "range":
            self.check_length(len(range(*content)), "a range")
        if kind in _SCALARS:
            return _SCALARS[kind][2](content)
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](self.decode(content))
        match kind:
            case "dict":
                return dict(self.decode(content))
            case "array":
                return self._decode_array(*content)
            case "scalar":
                return self.decode(content)[()]
            case "objects":
                shape, entries = content
                self._check_shape(shape, 1)
                return np.fromiter(self.decode(entries), object).reshape(shape)
            case "Interval":
                return import_module("pandas").Interval(*self.decode(content))
            case "Period":
                return import_module("pandas").Period(ordinal=content[0], freq=content[1])
            case "Series":
                pandas, (values, index) = import_module("pandas"), self.decode(content)
                return pandas.Series(values, pandas.Index(index))
            case "DataFrame":
                pandas, (values, index, columns) = import_module("pandas"), self.decode(content)
                frame = pandas.DataFrame(dict(enumerate(values)), pandas.Index(index))
                return frame.set_axis(pandas.Index(columns), axis="columns")
            case "frame" if content[1] in ("polars", "pyarrow"):
                return nw.from_dict(self.decode(content[0]), backend=content[1]).to_native()
            case "generator":
                return np.random.Generator(_create_bit_generator(self.decode(content)))
            case "random_state":
                generator = np.random.RandomState(_create_bit_generator(state := self.decode(content)))
                generator.set_state(state)
                return generator
        return self.decode_object(kind, content)

    def decode_object(self, kind: str, content: Any) -> Any:
        """Decode a kind that a subclass defines."""
        raise ValueError(f"{kind!r:.60} is not a kind of value.")

    def check_length(self, length: int, subject: str) -> None:
        """Reject a length that takes a few bytes to store, but far more memory than the file to use."""
        if length > len(self._arrays) + _MAX_EXCESS_LENGTH:
            raise ValueError(f"{subject} has length {length!s:.20}, far more than the model's values have.")

    def _check_shape(self, shape: list[int], itemsize: int) -> None:
        if 0 in shape:
            self.check_length(math.prod(filter(None, shape), start=itemsize), "an empty array's other axis")

    def _decode_array(self, dtype: str, shape: list[int], offset: int) -> Any:
        if not _DTYPE.fullmatch(dtype) or offset % _ALIGNMENT or any(length < 0 for length in shape):
            raise ValueError(f"an array has type {dtype!r:.20}, shape {shape} and offset {offset}.")
        self._check_shape(shape, np.dtype(dtype).itemsize)
        if offset + math.prod(shape) * np.dtype(dtype).itemsize > len(self._arrays):
            raise ValueError(f"an array of shape {tuple(shape)} reaches past the end of the file.")
        return np.frombuffer(self._arrays, dtype, math.prod(shape), offset).reshape(shape)


def _create_bit_generator(state: dict[str, Any]) -> Any:
    # NumPy does not check these positions, and would read out of bounds.
    positions = (state["state"].get("pos", 0), 624), (state.get("buffer_pos", 0), 4)
    if state["bit_generator"] not in _GENERATORS or not all(
        0 <= index <= max_index for index, max_index in positions
    ):
        raise ValueError("the state of a random generator is damaged.")
    generator = getattr(np.random, state["bit_generator"])()
    generator.state = state
    return generator
