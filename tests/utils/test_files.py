import io
import os
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from probkit._utils.files import write_atomically


def write_content(path, content, fail=False):
    with write_atomically(path) as file:
        file.write(content)
        if fail:
            raise KeyboardInterrupt


def test_interrupted_write_leaves_only_the_original_file(tmp_path):
    write_content(tmp_path / "model", b"old")
    with pytest.raises(KeyboardInterrupt):
        write_content(tmp_path / "model", b"new", fail=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"model": b"old"}


def test_permissions_match_open(tmp_path):
    (tmp_path / "plain").touch()
    write_content(tmp_path / "model", b"old")
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "model").chmod(0o640)
    write_content(tmp_path / "model", b"new")
    assert stat.S_IMODE((tmp_path / "model").stat().st_mode) == 0o640


def test_a_link_is_followed(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "model")
    write_content(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "model").read_bytes() == b"new"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_content(tmp_path / "pipe", b"new")
        assert reader.read() == b"new"


def test_missing_directory_error_names_the_target_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing/model"):
        write_content(tmp_path / "missing" / "model", b"new")


WRITE_AS_ORDINARY_USER = """
import os
from probkit._utils.files import write_atomically
if os.geteuid() == 0:
    os.setuid(65534)
try:
    with write_atomically("model") as file:
        file.write(b"new")
except PermissionError as error:
    print(error.filename)
"""

WRITE_ARCHIVE = """
import sys, zipfile
from probkit._utils.files import write_atomically
print("before")
with write_atomically(sys.argv[1]) as file, zipfile.ZipFile(file, "w") as archive:
    archive.writestr("member", "content")
print("after")
"""


@pytest.mark.parametrize(("mode", "output", "content"), [(0o444, "model\n", b"old"), (0o666, "", b"new")])
def test_only_a_writable_file_is_replaced(mode, output, content):
    with tempfile.TemporaryDirectory() as directory:  # Other users cannot enter the parents of tmp_path.
        os.chmod(directory, 0o777)
        path = Path(directory, "model")
        path.write_bytes(b"old")
        path.chmod(mode)
        command = [sys.executable, "-c", WRITE_AS_ORDINARY_USER]
        assert subprocess.check_output(command, cwd=directory, text=True) == output
        assert path.read_bytes() == content


@pytest.mark.parametrize("mode", ["ab", "r+b", "pipe"])
@pytest.mark.parametrize("target", ["/dev/stdout", "/dev/fd/1", "link"])
def test_standard_output_is_written_through(tmp_path, mode, target):
    (tmp_path / "link").symlink_to("/dev/stdout")
    (log := tmp_path / "log").write_bytes(b"earlier\n")
    command = [sys.executable, "-c", WRITE_ARCHIVE, target]
    if mode == "pipe":
        output = log.read_bytes() + subprocess.check_output(command, cwd=tmp_path)
    else:
        with open(log, mode) as file:
            file.seek(0, os.SEEK_END)
            subprocess.run(command, cwd=tmp_path, stdout=file, check=True)
        output = log.read_bytes()
    assert output.startswith(b"earlier\nbefore\nPK")
    assert output.endswith(b"after\n")
    assert zipfile.ZipFile(io.BytesIO(output)).read("member") == b"content"
