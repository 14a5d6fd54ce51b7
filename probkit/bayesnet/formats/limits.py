"""Resource limits for untrusted files. Each is checked before the corresponding allocation."""

#: The size of a file, after decompression.
MAX_BYTES = 2**28
#: Entries of all tables together. A default row or a noisy-MAX node can declare many in a few bytes.
MAX_ENTRIES = 2**26
#: Parents of one node. NumPy's arrays have at most 64 axes.
MAX_PARENTS = 63
#: The nesting depth of XML elements, or of a NET table's parentheses.
MAX_DEPTH = 64
