"""A network's exact table entries: a tree, and the name and assumptions of each of its symbols."""

from contextlib import AbstractContextManager
from typing import Any

import sympy

from probkit.symbolic.density.serialization import TABLE_ENTRY, limit_call_count

_MAX_CALLS_PER_CHARACTER = 200  # Of JSON. Validating a complex table takes about 20.


def encode_expression(entry: Any) -> Any:
    """Return the expression tree and the descriptions of its symbols."""
    symbols = sorted(entry.free_symbols, key=_describe_symbol)
    descriptions = [[name, dict(assumptions)] for name, assumptions in map(_describe_symbol, symbols)]
    return [TABLE_ENTRY.encode_expression(entry, symbols), descriptions]


def decode_expression(tree: Any, descriptions: Any) -> Any:
    """Invert `encode_expression`."""
    return TABLE_ENTRY.decode_expression(
        tree, [sympy.Symbol(name, **assumptions) for name, assumptions in descriptions]
    )


def limit_decoding_calls(model: Any) -> AbstractContextManager[None]:
    """Bound the call count of building a model's table entries and proving that their rows sum to one."""
    return limit_call_count("network", _MAX_CALLS_PER_CHARACTER * len(str(model)))


def _describe_symbol(symbol: Any) -> tuple[str, list[tuple[str, bool]]]:
    if type(symbol) is not sympy.Symbol:  # A Dummy is not identified by its name alone.
        raise TypeError(f"cannot save {symbol}, of type {type(symbol).__name__}. Use a plain Symbol.")
    return symbol.name, sorted(symbol.assumptions0.items())
