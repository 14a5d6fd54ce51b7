"""The file: an uncompressed ZIP of `header.json` and `arrays.bin`, whose checksums detect corruption."""

import json
import os
import zipfile
from typing import Any

import probkit
from probkit._utils.files import write_atomically
from probkit.storage.schema import FORMAT_VERSION

_HEADER, _ARRAYS = "header.json", "arrays.bin"


def write_archive(path: str | os.PathLike[str], root: Any, arrays: bytearray) -> None:
    """Write the encoded model and its arrays, atomically."""
    header = {
        "format": "probkit",
        "version": FORMAT_VERSION,
        "written_by": probkit.__version__,
        "model": root,
    }
    with write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal models give equal files.
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, allow_nan=False))
        archive.writestr(zipfile.ZipInfo(_ARRAYS), arrays)


def read_archive(path: str | os.PathLike[str]) -> tuple[Any, bytearray]:
    """Return the encoded model and its arrays, or raise ValueError."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        try:
            archive = zipfile.ZipFile(file)
            header = json.loads(_read_member(archive, _HEADER, size))
            is_probkit, version = header["format"] == "probkit", int(header["version"])
            if is_probkit and 1 <= version <= FORMAT_VERSION:
                return header["model"], bytearray(_read_member(archive, _ARRAYS, size))
        except Exception as error:  # zipfile and json raise many exception types.
            raise ValueError(
                f"{path} is not a model saved by probkit, or is truncated or corrupt ({error})."
            ) from None
    if is_probkit and version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, from a newer probkit; "
            f"this one reads up to format {FORMAT_VERSION}. Upgrade probkit."
        )
    raise ValueError(f"{path} is not a model saved by probkit.")


def _read_member(archive: zipfile.ZipFile, name: str, max_bytes: int) -> bytes:
    """Read an uncompressed member, so that loading takes little more memory than the file's size."""
    entry = archive.getinfo(name)
    if entry.compress_type != zipfile.ZIP_STORED or max(entry.file_size, entry.compress_size) > max_bytes:
        raise ValueError(f"{name} is compressed, or longer than the file")
    return archive.read(entry)
