"""Properties of every format."""

import gzip
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probkit import Node
from probkit.bayesnet.formats import files, write_network
from tests.bayesnet.formats.samples import (
    FORMATS,
    NAMED_FORMATS,
    convert_to_indices,
    create_garden,
    draw_networks,
    read_nodes,
)

every_format = pytest.mark.parametrize("format", FORMATS)
named_formats = pytest.mark.parametrize("format", NAMED_FORMATS)


def convert_for_format(nodes, format):
    return convert_to_indices(nodes) if format == "uai" else nodes


def find_line(text, fragment):
    return text[: text.index(fragment)].count("\n") + 1


@every_format
@given(nodes=draw_networks(), suffix=st.sampled_from(["", ".gz"]))
def test_a_network_round_trips_bit_for_bit(tmp_path_factory, format, nodes, suffix):
    path = tmp_path_factory.getbasetemp() / f"round.{format}{suffix}"
    write_network(nodes, path)
    assert path.read_bytes().startswith(b"\x1f\x8b") == bool(suffix)
    assert read_nodes(path) == convert_for_format(nodes, format)


@every_format
@pytest.mark.parametrize("p", [1.23456789e-7, 5e-324, 1 / 3])
def test_a_probability_round_trips_as_the_same_double(parse_content, render_text, format, p):
    (node,) = parse_content(
        render_text(format, {"A": Node(["a", "b"], np.array([p, 1 - p]))}), format
    ).values()
    assert node.table.tolist() == [p, 1 - p]


@every_format
def test_the_order_of_nodes_is_kept(parse_content, render_text, format):
    nodes = create_garden() | {"Alone": Node(["only"], np.ones(1))}
    assert list(parse_content(render_text(format, nodes), format)) == list(convert_for_format(nodes, format))


@every_format
@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " "),
        lambda text: text.replace("\n", " \t\n\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip(),
        lambda text: text.replace("0.125", "1.25E-001").replace("0.375", ".375"),
    ],
    ids=["crlf", "cr", "one line", "blank lines", "bom", "no final newline", "numbers"],
)
def test_parsing_is_invariant_to_whitespace_and_number_syntax(parse_content, render_text, format, reformat):
    assert parse_content(reformat(render_text(format)), format) == convert_for_format(create_garden(), format)


@every_format
def test_a_rounded_row_is_normalized(parse_content, render_text, format):
    text = re.sub(r"0\.(5|375|125)\b", "0.3333", render_text(format))
    assert next(iter(parse_content(text, format).values())).table == pytest.approx([1 / 3] * 3, abs=1e-15)


@every_format
@pytest.mark.parametrize(
    ("row", "problem"),
    [(("0.7", "0.7"), "sums to 1.4"), (("1.2", "-0.2"), "holds (1.2|-0.2),"), (("nan", "1"), "holds nan")],
)
def test_an_invalid_row_is_reported_with_its_file_and_node(parse_content, render_text, format, row, problem):
    text = render_text(format).replace("0.55", row[0]).replace("0.45", row[1])
    location = "2 for 1 = 1, 0 = 1" if format == "uai" else "'Wet' for Hose = 'on', Rain = 'some'"
    with pytest.raises(ValueError, match=rf"model\.{format}, line \d+: the row of node {location} {problem}"):
        parse_content(text, format)


@every_format
@pytest.mark.parametrize("word", ["O.55", "0.5.5", ""])
def test_an_invalid_number_is_reported_in_its_table(parse_content, render_text, format, word):
    text = render_text(format)
    with pytest.raises(ValueError, match=r"line (\d+): node ('Wet'|2) ") as error:
        parse_content(text.replace("0.55", word), format)
    line = int(re.search(r"line (\d+)", str(error.value))[1])
    assert find_line(text, "0.95") < line <= find_line(text, "0.55")


@every_format
def test_a_truncated_file_is_rejected(parse_content, render_text, format):
    text = render_text(format).rstrip()
    for end in range(len(text)):
        with pytest.raises(ValueError, match=r"line \d+: "):
            parse_content(text[:end], format)


@pytest.mark.parametrize(
    ("format", "old", "new"),
    [
        ("bif", "( Rain ) {\n  table", "( Rain | Wet ) {\n  default"),
        ("net", "(Rain)\n{\n  data = (", "(Rain | Wet)\n{\n  data = (1 0 0 "),
        ("xmlbif", "<TABLE>0.5 ", "<GIVEN>Wet</GIVEN><TABLE>1 0 0 0.5 "),
        ("xdsl", "<probabilities>0.5 ", "<parents>Wet</parents><probabilities>1 0 0 0.5 "),
    ],
)
def test_a_cycle_is_reported(parse_content, render_text, format, old, new):
    with pytest.raises(ValueError, match=rf"model\.{format}, line \d+: .*cycle.*'Wet' -> 'Rain'"):
        parse_content(render_text(format).replace(old, new), format)


@named_formats
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("Rain", "Snow", "not declared"), ("Hose", "Rain", "node 'Rain' was already declared on line")],
)
def test_an_invalid_name_is_rejected(parse_content, render_text, format, old, new, message):
    with pytest.raises(ValueError, match=rf"line \d+: .*{message}"):
        parse_content(render_text(format).replace(old, new, 1), format)


@named_formats
def test_a_repeated_state_is_reported_at_its_declaration(parse_content, render_text, format):
    text = render_text(format)
    with pytest.raises(ValueError, match=r"line (\d+): .*'Wet'") as error:
        parse_content(re.sub(r"\bno\b", "yes", text), format)
    assert 0 <= find_line(text, "Wet") - int(re.search(r"line (\d+)", str(error.value))[1]) <= 1


@named_formats
@given(
    name=st.text(max_size=3) | st.sampled_from(["node", "variable", "table", "potential", "a//b", "class"]),
    states=st.lists(st.text(" a1_é%/*<&'\"\\,;:=#|(){}[]\n\ud800", max_size=3), min_size=2, max_size=2),
)
def test_any_name_round_trips_or_is_rejected_before_writing(tmp_path_factory, format, name, states):
    nodes = {name: Node(states[:1], np.ones(1)), "Child": Node(states[1:], np.ones((1, 1)), [name])}
    for attempt in (nodes, {name: Node(["s"], np.ones(1))}, {"A": Node(states[:1], np.ones(1))}):
        path = tmp_path_factory.getbasetemp() / f"names.{format}"
        path.write_text("before")
        try:
            write_network(attempt, path)
        except ValueError:
            assert path.read_text() == "before"
        else:
            assert read_nodes(path) == attempt


@pytest.mark.parametrize(
    ("format", "name", "state"),
    [
        ("bif", "größe-2", "very // high"),
        ("xmlbif", "a <b> & c", '"(1, 2]"; </OUTCOME>'),
        ("net", "potential", "50% (or more); {x}"),
        ("xdsl", "Größe", "0"),
    ],
)
def test_valid_names_with_special_characters_round_trip(parse_content, render_text, format, name, state):
    nodes = {name: Node([state], np.ones(1)), "B": Node([state], np.ones((1, 1)), [name])}
    assert parse_content(render_text(format, nodes), format) == nodes


@pytest.mark.parametrize(
    ("format", "name", "state", "invalid_name"),
    [
        ("bif", "A", "a,b", "state 'a,b' of node 'A'"),
        ("xmlbif", "A", "a\0", r"state 'a\\x00'"),
        ("net", "blood pressure", "a", "node name 'blood pressure'"),
        ("xdsl", "A", "<5", "state '<5'"),
    ],
)
def test_an_invalid_identifier_leaves_no_file(tmp_path, format, name, state, invalid_name):
    with pytest.raises(ValueError, match=f"cannot write the {invalid_name}"):
        write_network({name: Node([state], np.ones(1))}, tmp_path / f"model.{format}")
    assert not list(tmp_path.iterdir())


@named_formats
def test_integer_states_become_text_unless_two_would_collide(parse_content, render_text, format):
    table = np.array([0.25, 0.75])
    assert parse_content(render_text(format, {"A": Node([1, 0], table)}), format) == {
        "A": Node(["1", "0"], table)
    }
    with pytest.raises(ValueError, match="both states 1 and '1'"):
        render_text(format, {"A": Node([1, "1"], table)})


def test_the_format_comes_from_the_suffix_or_the_argument(tmp_path):
    write_network(create_garden(), tmp_path / "MODEL.v2.XML.GZ")
    assert b"<BIF" in gzip.decompress((tmp_path / "MODEL.v2.XML.GZ").read_bytes())
    write_network(create_garden(), str(tmp_path / "model.txt"), "net")
    assert read_nodes(tmp_path / "model.txt", "net") == create_garden()
    with pytest.raises(ValueError, match="pass format="):
        read_nodes(tmp_path / "model.txt")
    with pytest.raises(ValueError, match="format must be one of"):
        read_nodes(tmp_path / "model.txt", "dsc")


def test_a_damaged_gzip_file_is_reported(parse_content, render_text):
    content = gzip.compress(render_text("bif").encode())
    for damaged in (content[:-20], content[:30] + bytes(8) + content[38:], b"plain text"):
        with pytest.raises(ValueError, match=r"model\.bif\.gz .* cannot be decompressed"):
            parse_content(damaged, "bif.gz")


def test_the_size_limit_holds_after_decompression_and_for_writing(parse_content, render_text, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 200)
    with pytest.raises(ValueError, match="too large"):
        parse_content(gzip.compress(b" " * 10_000), "bif.gz")
    with pytest.raises(ValueError, match="could not be read back"):
        render_text("bif")


@pytest.mark.parametrize(("format", "comment"), [("bif", "//"), ("net", "%")])
def test_other_encodings_are_rejected_unless_only_a_comment_has_them(
    parse_content, render_text, format, comment
):
    text = render_text(format)
    assert parse_content(f"{comment} blåbær\n{text}".encode("latin-1"), format) == create_garden()
    for content in (text.replace("much", "bær").encode("latin-1"), text.encode("utf-16")):
        with pytest.raises(ValueError, match="not UTF-8"):
            parse_content(content, format)


@pytest.mark.parametrize(("suffix", "name"), [("dne", "Netica"), ("DSC", "MSBN"), ("dsl.gz", "legacy DSL")])
def test_an_unsupported_format_is_reported(parse_content, suffix, name):
    with pytest.raises(ValueError, match=f"{name}.* not supported"):
        parse_content("", suffix)


@pytest.mark.parametrize(
    ("format", "anchor", "utility"),
    [
        ("xdsl", "</nodes>", '<utility id="Cost"><parents>Wet</parents><utilities>9 0</utilities></utility>'),
        ("net", "node Wet", "utility Cost { } potential (Cost | Wet) { data = (9 0); }"),
        (
            "xmlbif",
            "</NETWORK>",
            '<VARIABLE TYPE="utility"><NAME>Cost</NAME></VARIABLE><DEFINITION><FOR>Cost</FOR></DEFINITION>',
        ),
    ],
)
def test_utility_nodes_are_skipped_with_a_warning(parse_content, render_text, format, anchor, utility):
    with pytest.warns(UserWarning, match="utility nodes 'Cost' were skipped") as caught:
        assert parse_content(render_text(format).replace(anchor, utility + anchor), format) == create_garden()
    assert len(caught) == 1


WRITE_TO_STDOUT_AND_READ_ONLY_FILES = """
import os
import probkit as pk
net = pk.BayesNet({"a": pk.Node(["x", "y"], [0.5, 0.5])})
net.write("/dev/stdout", format="bif")
writers = {"model.bif": net.write, "model.pk": lambda path: pk.save(net, path)}
for path, write in writers.items():
    write(path)
    os.chmod(path, 0o444)
if os.geteuid() == 0:
    os.setuid(65534)
for path, write in writers.items():
    try:
        write(path)
    except PermissionError as error:
        print(error.filename)
"""


def test_write_appends_to_redirected_stdout_and_rejects_a_read_only_file():
    with tempfile.TemporaryDirectory() as directory:  # Other users cannot enter the parents of tmp_path.
        Path(directory).chmod(0o777)
        (log := Path(directory, "log")).write_text("earlier\n")
        with log.open("ab") as file:
            command = [sys.executable, "-c", WRITE_TO_STDOUT_AND_READ_ONLY_FILES]
            subprocess.run(command, cwd=directory, stdout=file, check=True)
        content = Path(directory, "model.bif").read_text()
        assert log.read_text() == f"earlier\n{content}model.bif\nmodel.pk\n"
