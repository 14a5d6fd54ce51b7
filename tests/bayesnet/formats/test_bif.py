import pytest

from tests.bayesnet.formats.samples import create_garden

GARDEN = """\
network garden { }
variable Rain { type discrete [3] { none, some, much }; }
variable Hose { type discrete [2] { off, on }; }
variable Wet { type discrete [2] { yes, no }; }
probability ( Rain ) { table 0.5, 0.375, 0.125; }
probability ( Hose | Rain ) { (much) 0.95, 0.05; (none) 0.35, 0.65; (some) 0.85, 0.15; }
probability ( Wet | Hose, Rain ) {
  (on, much) 0.75, 0.25;
  (off, none) 0.1, 0.9;
  (on, none) 0.4, 0.6;
  (off, much) 0.3, 0.7;
  (on, some) 0.55, 0.45;
  (off, some) 0.2, 0.8;
}
"""

OLD_DIALECT = """\
Any text may stand between blocks.
network "My garden" { // Three variables.
  property "see http://example.org; {or not" ;
}
probability ( "Wet" "Hose" "Rain" ) { table 0.1 0.2 0.3 0.4 0.55 0.75 /* Then the
  second state. */ 0.9 0.8 0.7 0.6 0.45 0.25 ; }
variable "Rain" { type discrete[3] { "none""some" "much" }; property position = (1, 2) ; }
variable "Hose" { property weight = {'a': 1}; type discrete[2] { "off" "on" }; }
variable "Wet" { type discrete[2] { "yes" "no" }; }
probability ( "Rain" ) { default 0.5 0.375 0.125 ; }
probability ( "Hose" "Rain" ) { table 0.35 0.85 0.95 0.65 0.15 0.05 ; }
"""


def test_rows_are_indexed_by_their_labels(parse_content):
    assert parse_content(GARDEN, "bif") == create_garden()


def test_a_flat_table_has_the_child_slowest(parse_content):
    assert parse_content(OLD_DIALECT, "bif") == create_garden()


def test_a_default_row_fills_only_the_rows_left_out(parse_content):
    assert parse_content(GARDEN.replace("(on, none)", "default"), "bif") == create_garden()


@pytest.mark.parametrize(
    "states", [("<5", "5-12", "12+"), ("(0_1]", "(1_2]", "(2_Inf)"), ("no rain", "table", "a great deal")]
)
def test_states_need_not_be_words(parse_content, states):
    text = GARDEN.replace("none", states[0]).replace("some", states[1]).replace("much", states[2])
    nodes = parse_content(text, "bif")
    assert nodes["Rain"].states == states
    assert nodes["Wet"] == create_garden()["Wet"]


def test_names_may_contain_spaces_as_pgmpy_writes_them(parse_content):
    assert parse_content(GARDEN.replace("Rain", "Rain today"), "bif")["Wet"].parents == ("Hose", "Rain today")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(on, none) 0.4, 0.6;", "", "line 7: node 'Wet' has no row for Hose = 'on', Rain = 'none'"),
        ("0.4, 0.6", "0.7, 0.7", "line 10: the row of node 'Wet' for Hose = 'on', Rain = 'none' sums to 1.4"),
        ("0.4, 0.6", "0.4, x", "line 10: node 'Wet' has 'x' where a number"),
        ("0.4, 0.6;", "0.4, 0.6", "line 10: node 'Wet' needs 2 states in parentheses, 2 numbers and a semi"),
        ("0.4, 0.6", "0,4, 0,6", "line 10: node 'Wet' needs 2 states"),
        ("(on, none)", "(off, none)", "line 10: node 'Wet' already has a row for .* on line 9"),
        ("(on, none)", "(on, dry)", "line 10: .* the states of 'Rain' are 'none', 'some', 'much'"),
        ("(on, none)", "table", "line 8: node 'Wet' has both a 'table' and single rows"),
        ("(on, none)", "default 1, 0; default", "line 10: node 'Wet' has a second 'default'"),
        ("[3]", "[99999999999]", "line 2: node 'Rain' declares 99999999999 states, but lists 3"),
        (
            "discrete [3] { none, some, much }",
            "continuous",
            "line 2: node 'Rain' is of the kind 'continuous'",
        ),
        ("table 0.5, 0.375, 0.125;", "", "line 5: node 'Rain' has no table"),
        ("( Rain )", "( Hose )", "line 5: node 'Hose' needs 2 numbers here, but has 3"),
    ],
)
def test_an_error_is_reported_with_its_line_and_node(parse_content, old, new, message):
    with pytest.raises(ValueError, match=rf"model\.bif, {message}"):
        parse_content(GARDEN.replace(old, new), "bif")


@pytest.mark.parametrize(
    "text", ["source = http://example.org ", "a // b", "glob = /*.txt", "note = } {", 'size = 5"\n', '"a;b"']
)
def test_a_property_runs_to_its_semicolon(parse_content, text):
    properties = f"property {text}; /* A comment. */ property {text};\n"
    content = GARDEN.replace("(off, some)", "default").replace("(on, some)", properties + "(on, some)")
    assert parse_content(content.replace("type", properties + "type"), "bif") == create_garden()


def test_a_state_may_be_named_property(parse_content):
    assert parse_content(GARDEN.replace("none", "property"), "bif")["Rain"].states[0] == "property"


@pytest.mark.parametrize(
    "block", ["editor { a { b { variable X { } } } }", 'x "y"\n{ url = http://a.org; "}" }', "zoom 2;"]
)
def test_user_defined_blocks_are_skipped(parse_content, block):
    assert (
        parse_content(block + GARDEN.replace("variable Wet", block + " variable Wet") + block, "bif")
        == create_garden()
    )
