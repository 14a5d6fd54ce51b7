"""Reading and writing network files, against pgmpy and pyAgrum."""

import tempfile
from collections.abc import Iterator
from functools import partial
from gzip import decompress
from pathlib import Path
from typing import Any

import numpy as np

import probkit as pk
from benchmarks.harness import DATA, Comparison, Workload

_DIRECTORY = tempfile.TemporaryDirectory()
_SUFFIXES = {"BIF": "bif", "XMLBIF": "bifxml", "NET": "net", "XDSL": "xdsl"}


def _get_network_file(network: str, format: str) -> str:
    """The published BIF file, or ours in another format. The peers read no gzip."""
    source = DATA / "networks" / "bnlearn" / f"{network}.bif.gz"
    path = Path(_DIRECTORY.name, f"{network}.{_SUFFIXES[format]}")
    if format == "BIF":
        path.write_bytes(decompress(source.read_bytes()))
    else:
        pk.BayesNet.read(source).write(path)
    return str(path)


def _assert_equal_tables(ours: pk.BayesNet, theirs: Any, peer: str) -> None:
    for name, node in ours.nodes.items():
        if peer == "pyAgrum":
            table, axes = theirs.cpt(name).toarray(), theirs.cpt(name).names[::-1]
        else:
            table, axes = theirs.get_cpds(name).values, theirs.get_cpds(name).variables
        table = table.transpose([axes.index(member) for member in (*node.parents, name)])
        # We normalise rows, and pyAgrum parses to single precision.
        np.testing.assert_allclose(node.table, table / table.sum(axis=-1, keepdims=True), atol=1e-6)


def _prepare_read(network: str, format: str, peer: str) -> Comparison:
    import pyagrum
    from pgmpy import readwrite

    path, reader = _get_network_file(network, format), getattr(readwrite, f"{format}Reader")
    theirs = partial(pyagrum.loadBN, path) if peer == "pyAgrum" else lambda: reader(path).get_model()
    return Comparison(partial(pk.BayesNet.read, path), {peer: theirs}, _assert_equal_tables)


def _prepare_write(network: str, format: str) -> Comparison:
    import pyagrum

    source = _get_network_file(network, "BIF")
    net, model = pk.BayesNet.read(source), pyagrum.loadBN(source)
    ours, theirs = (str(Path(_DIRECTORY.name, f"{side}.{_SUFFIXES[format]}")) for side in ("ours", "theirs"))

    def check_agreement(*_: Any) -> str:
        _assert_equal_tables(pk.BayesNet.read(ours), pyagrum.loadBN(theirs), "pyAgrum")
        return "ours includes syncing the file to the disk"

    return Comparison(
        partial(net.write, ours), {"pyAgrum": partial(pyagrum.saveBN, model, theirs)}, check_agreement
    )


def list_workloads() -> Iterator[Workload]:
    for format in _SUFFIXES:
        yield Workload(
            "Reading, against pgmpy", f"alarm, {format}", partial(_prepare_read, "alarm", format, "pgmpy")
        )
    # Not XDSL, whose parents pyAgrum takes in reverse.
    files = [(network, format) for network in ("alarm", "munin") for format in ("BIF", "XMLBIF", "NET")]
    for network, format in [*files, ("barley", "BIF")]:
        name = f"{network}, {format}"
        yield Workload("Reading, against pyAgrum", name, partial(_prepare_read, network, format, "pyAgrum"))
    for network, format in files:
        yield Workload(
            "Writing, against pyAgrum", f"{network}, {format}", partial(_prepare_write, network, format)
        )
