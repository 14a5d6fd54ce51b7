"""Merging the statistics of disjoint sets of rows."""

from typing import Any


def merge_statistics(left: Any, right: Any) -> Any:
    """Add numbers and arrays, concatenate lists, take the union of sets, and recurse into tuples and dicts.

    None is the identity. An object with a `merge` method, such as centered moments, is merged by it.
    """
    if left is None or right is None:
        return right if left is None else left
    if hasattr(left, "merge"):
        return left.merge(right)
    if isinstance(left, tuple):
        parts = map(merge_statistics, left, right, strict=True)
        return type(left)(*parts) if hasattr(left, "_fields") else tuple(parts)
    if isinstance(left, dict):
        return {name: merge_statistics(left.get(name), right.get(name)) for name in left | right}
    return left | right if isinstance(left, set) else left + right
