import pytest

from tests.bayesnet.formats.samples import create_garden


def test_the_1998_draft_has_the_child_slowest(parse_content):
    text = """<?XML VERSION="1.0"?><BIF><NETWORK>
    <VARIABLE><NAME>A</NAME><TYPE>discrete</TYPE><VALUE>x</VALUE><VALUE>y</VALUE></VARIABLE>
    <VARIABLE><NAME>B</NAME><TYPE>discrete</TYPE><VALUE>x</VALUE><VALUE>y</VALUE></VARIABLE>
    <PROBABILITY><FOR>A</FOR><TABLE>0.5 0.5</TABLE></PROBABILITY>
    <PROBABILITY><FOR>B</FOR><GIVEN>A</GIVEN><TABLE>0.1 0.3 0.9 0.7</TABLE></PROBABILITY>
    </NETWORK></BIF>"""
    assert parse_content(text, "xml")["B"].table.tolist() == [[0.1, 0.9], [0.3, 0.7]]


@pytest.mark.parametrize("encoding", ["ISO-8859-1", "UTF-16", "windows-1252"])
def test_the_declared_encoding_is_used(parse_content, render_text, encoding):
    text = render_text("xmlbif").replace("UTF-8", encoding).replace("much", "über")
    assert parse_content(text.encode(encoding), "xml")["Rain"].states == ("none", "some", "über")


def test_comments_and_spaces_inside_elements_are_dropped(parse_content, render_text):
    text = render_text("xmlbif").replace("Rain", "\n Rain ").replace("0.375", "<!-- some --> 0.375")
    assert parse_content(text, "xml") == create_garden()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"nature"', '"decision"', "line 5: node 'Rain' is of the kind 'decision'"),
        ("</OUTCOME>", "</OUTCOM>", "line 7: the XML cannot be parsed: mismatched tag"),
        ("UTF-8", "klingon", "line 1: the declared encoding cannot be read"),
        ("BIF", "smile", "line 2: expected <bif>; found <smile>"),
        ("</NETWORK>", "</NETWORK><NETWORK/>", "line 2: expected one <network> in <bif>; found 2"),
        ("<TABLE>", "<ENTRY/><TABLE>", "line 21: node 'Rain' has <ENTRY> or <DEFAULT> rows"),
        ("<BIF ", '<!DOCTYPE BIF [<!ENTITY x SYSTEM "other.txt">]><BIF ', "line 2: the entity 'x'"),
    ],
)
def test_an_error_is_reported_with_its_line(parse_content, render_text, old, new, message):
    with pytest.raises(ValueError, match=rf"model\.xml, {message}"):
        parse_content(render_text("xmlbif").replace(old, new), "xml")
