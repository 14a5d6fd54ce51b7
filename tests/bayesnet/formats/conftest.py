import pytest

from probkit.bayesnet.formats import write_network
from tests.bayesnet.formats.samples import create_garden, read_nodes


@pytest.fixture
def parse_content(tmp_path):
    """Reads text or bytes from a file named model.<format>."""

    def parse(content, format):
        path = tmp_path / f"model.{format}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_nodes(path)

    return parse


@pytest.fixture
def render_text(tmp_path):
    """The text that we write for some nodes."""

    def render(format, nodes=None):
        write_network(nodes or create_garden(), tmp_path / "written", format)
        return (tmp_path / "written").read_text(encoding="utf-8")

    return render
