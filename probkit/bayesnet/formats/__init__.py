"""Readers and writers of network files. Each format is a module with `parse_network` and `render_network`."""

from probkit.bayesnet.formats.files import read_network, write_network
from probkit.bayesnet.formats.pgmpy_models import from_pgmpy, to_pgmpy

__all__ = ["from_pgmpy", "read_network", "to_pgmpy", "write_network"]
