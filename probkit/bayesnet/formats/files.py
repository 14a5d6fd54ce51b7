"""Format detection, compression and size limits for network files."""

import gzip
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from probkit._input.validation import validate_option
from probkit._utils.errors import format_values
from probkit._utils.files import write_atomically
from probkit.bayesnet.formats import bif, hugin, uai, xdsl, xmlbif
from probkit.bayesnet.formats.builder import ParsedNetwork, ParseError
from probkit.bayesnet.formats.limits import MAX_BYTES
from probkit.bayesnet.node import Node

_FORMATS = {"bif": bif, "xmlbif": xmlbif, "net": hugin, "xdsl": xdsl, "uai": uai}
_SUFFIXES = {f".{name}": module for name, module in _FORMATS.items()} | dict.fromkeys(
    (".bifxml", ".xbif", ".xml"), xmlbif
)
#: The name of each format that is recognized but not supported, and a program that converts it.
_UNSUPPORTED_SUFFIXES = {
    ".dne": ("Netica's DNE", "GeNIe"),
    ".dnet": ("Netica's DNE", "GeNIe"),
    ".neta": ("Netica's binary NETA", "Netica (to DNE) and then GeNIe"),
    ".dsc": ("Microsoft's MSBN DSC", "GeNIe or bnlearn"),
    ".dsl": ("GeNIe's legacy DSL", "GeNIe or pyAgrum"),
    ".hkb": ("Hugin's binary HKB", "Hugin"),
}
_CHUNK_SIZE = 2**16  # One read of the whole limit would allocate it, however small the file.
_SIZE_LIMIT_MESSAGE = f"a network file may hold at most {MAX_BYTES >> 20} MiB once decompressed"


def read_network(path: str | os.PathLike[str], format: str | None = None) -> ParsedNetwork:
    """Read a network. By default, the suffix determines the format."""
    path = Path(path)
    module = _resolve_format(path, format)
    content = bytearray()
    try:
        with gzip.open(path) if _is_gzipped(path) else path.open("rb") as file:
            while len(content) <= MAX_BYTES and (chunk := file.read(_CHUNK_SIZE)):
                content += chunk
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is named as a gzip file, but cannot be decompressed: {error}.") from None
    if len(content) > MAX_BYTES:
        raise ValueError(f"{path} is too large: {_SIZE_LIMIT_MESSAGE}.")
    try:
        return module.parse_network(bytes(content))
    except ParseError as error:
        raise ValueError(f"{path}, line {error.line}: {error}") from None


def write_network(nodes: Mapping[Any, Node], path: str | os.PathLike[str], format: str | None = None) -> None:
    """Write nodes with tables of floats. On any error, `path` is unchanged."""
    path = Path(path)
    content = "".join(_resolve_format(path, format).render_network(nodes)).encode()
    if len(content) > MAX_BYTES:
        raise ValueError(f"{path} could not be read back: {_SIZE_LIMIT_MESSAGE}. Use probkit.save instead.")
    with write_atomically(path) as file:
        file.write(gzip.compress(content, compresslevel=6, mtime=0) if _is_gzipped(path) else content)


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _resolve_format(path: Path, format: str | None) -> ModuleType:
    if format is not None:
        return _FORMATS[validate_option(format, "format", _FORMATS)]
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _UNSUPPORTED_SUFFIXES:
        name, converter = _UNSUPPORTED_SUFFIXES[suffix]
        raise ValueError(
            f"{path} has the suffix of {name} format, which is not supported. The supported formats "
            f"are {format_values(_FORMATS)}; {converter} can convert between it and Hugin's .net."
        )
    if suffix not in _SUFFIXES:
        raise ValueError(
            f"cannot determine the format of {path} from its name. "
            f"End it with one of {format_values(_SUFFIXES)}, "
            f"or pass format= as one of {format_values(_FORMATS)}."
        )
    return _SUFFIXES[suffix]
