import pytest

from tests.bayesnet.formats.samples import create_garden

GARDEN = r"""net { node_size = (80 40); HR_Desc = "50% say \"wet\"; {or not}"; }
discrete node Rain { label = "Rain?"; states = ("none" "some" "much"); }
node Hose { states = (off on); } % A "comment.
node Wet { states = ("yes" "no"); }
potential (Rain | ) { data = (4 3 1); }
potential (Hose | Rain) { data = (0.35 0.65 0.85 0.15 0.95 0.05); experience = (1 2 3); }
potential (Wet | Hose Rain) {
  data = (((0.1 0.9) (0.2 0.8) (0.3 0.7))  % Hose=off
          ((0.4 0.6) (0.55 0.45) (75 25)));
}
"""


def test_tables_may_be_nested_or_flat_and_hold_weights(parse_content):
    assert parse_content(GARDEN, "net") == create_garden()


def test_a_class_without_instances_is_a_network(parse_content):
    assert (
        parse_content("class Garden {\n inputs = ();\n" + GARDEN.partition("\n")[2] + "}", "net")
        == create_garden()
    )


def test_an_empty_potential_is_uniform(parse_content):
    assert parse_content(GARDEN.replace("data = (4 3 1);", ""), "net")["Rain"].table.tolist() == [1 / 3] * 3


def test_data_is_used_where_it_comes_with_its_expression(parse_content):
    text = GARDEN.replace("experience = (1 2 3);", 'model_data = (if (Rain == "much", "off", "on"));')
    assert parse_content(text, "net") == create_garden()


@pytest.mark.parametrize(
    ("attributes", "states"),
    [
        ("subtype = boolean;", ("false", "true")),
        ("subtype = number; state_values = (1 2.5);", ("1", "2.5")),
        ("subtype = interval; state_values = (0 10 infinity);", ("0-10", "10-infinity")),
        ("", ("0", "1")),
    ],
)
def test_states_without_labels_are_reported_for_their_values(parse_content, attributes, states):
    assert (
        parse_content(GARDEN.replace('("yes" "no");', f'("" ""); {attributes}'), "net")["Wet"].states
        == states
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("node Wet", "decision Wet", "line 4: node 'Wet' is of the kind 'decision'"),
        ("node Wet", "continuous node Wet", "line 4: node 'Wet' is of the kind 'continuous node'"),
        ("node Wet", "instance Wet : Lawn ()", "line 4: node 'Wet' is of the kind 'instance'"),
        ('"Rain?";', '"Rain?"', "line 2: node 'Rain' needs 'attribute = value;'"),
        ("data = (4 3 1)", "model_data = (Binomial (2, 0.5))", "line 5: node 'Rain' has no 'data'"),
        ("(4 3 1)", "(0 0 0)", "line 5: the row of node 'Rain' sums to 0"),
        ("(4 3 1)", "(4 3 -1)", "line 5: the row of node 'Rain' holds -1"),
        ("(4 3 1)", "(4 3 1", "line 5: node 'Rain' has parentheses"),
        ("| Hose Rain", "| Rain Hose", r"line 8: node 'Wet' .* do not fit the shape \(3, 2, 2\)"),
        ("potential (Rain | ) { data = (4 3 1); }", "", "line 2: node 'Rain' has no table"),
    ],
)
def test_an_error_is_reported_with_its_line_and_node(parse_content, old, new, message):
    with pytest.raises(ValueError, match=rf"model\.net, {message}"):
        parse_content(GARDEN.replace(old, new), "net")


def test_a_state_may_contain_an_escaped_quote(parse_content):
    assert parse_content(GARDEN.replace('"much"', r'"2\" \\ day"'), "net")["Rain"].states[2] == '2" \\ day'


@pytest.mark.parametrize(
    ("potential", "message"),
    [
        ("potential (A) { data = (0.5 0.5); data = (0.1 0.9); }", "line 2: node 'A' has a second 'data'"),
        ("potential (A B) { data = (0.5 0.5); }", "line 2: a joint potential of 'A B' is not supported"),
    ],
)
def test_an_ambiguous_potential_is_rejected(parse_content, potential, message):
    with pytest.raises(ValueError, match=message):
        parse_content('node A { states = ("a" "b"); }\n' + potential, "net")
