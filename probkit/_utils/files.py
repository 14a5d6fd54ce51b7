"""Atomic file writes."""

import io
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_MAX_SYMLINKS = 40  # Linux's limit for one path.


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` only if the `with` block succeeds.

    As with `open`, a link is followed, a read-only file raises PermissionError, an existing file keeps
    its permissions and a new one follows the umask. A pipe, a device or an open descriptor such as
    /dev/stdout is written through, never replaced.
    """
    descriptor = _find_descriptor(Path(path))
    if descriptor is not None or (os.path.exists(path) and not os.path.isfile(path)):
        # Buffered, because zipfile seeks backwards, which corrupts a file opened for appending.
        yield (buffer := io.BytesIO())
        for stream in sys.stdout, sys.stderr:  # Earlier output must precede the content.
            if stream is not None and not stream.closed:
                stream.flush()
        # Reopening a descriptor by its path would truncate the file that it is redirected to.
        with open(path if descriptor is None else os.dup(descriptor), "wb") as file:
            file.write(buffer.getbuffer())
        return
    with suppress(FileNotFoundError):  # os.replace checks only the directory's permissions.
        os.close(os.open(path, os.O_WRONLY))
    target = Path(os.path.realpath(path))
    # Not `tempfile`, whose files are private to their owner whatever the umask.
    temporary = target.with_name(f".probkit-{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.filename == str(temporary):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        temporary.unlink(missing_ok=True)


def _find_descriptor(path: Path) -> int | None:
    """Return the file descriptor of this process that `path` refers to, such as 1 for /dev/stdout."""
    for _ in range(_MAX_SYMLINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None
