"""A small file must not consume much memory or time."""

import tracemalloc

import numpy as np
import pytest

from probkit import Node
from tests.bayesnet.formats.samples import FORMATS, create_garden


def create_wide_bif(n_parents):
    names = [f"P{index}" for index in range(n_parents)]
    text = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}\n" for name in [*names, "C"])
    return text + f"probability ( C | {', '.join(names)} ) {{ default 0.5, 0.5; }}"


def create_wide_xdsl(n_parents):
    names, states = [f"P{index}" for index in range(n_parents)], '<state id="a"/><state id="b"/>'
    roots = "".join(f'<cpt id="{name}">{states}<probabilities>1 0</probabilities></cpt>' for name in names)
    child = f"""<noisymax id="C">{states}<parents>{" ".join(names)}</parents>
        <strengths>{"0 1 " * n_parents}</strengths><parameters>{"0 1 " * (2 * n_parents + 1)}</parameters>"""
    return f"<smile><nodes>{roots}{child}</noisymax></nodes></smile>"


ENTITIES = "".join(f'<!ENTITY e{index + 1} "{f"&e{index};" * 10}">' for index in range(10))
OVERSIZED_FILES = {
    "default row": ("bif", create_wide_bif(26), "node 'C' brings the tables to 134,217,728 entries"),
    "parents": ("bif", create_wide_bif(64), "node 'C' has 64 parents; the limit is 63"),
    "noisy-MAX": ("xdsl", create_wide_xdsl(40), "node 'C' brings the tables to"),
    "nodes": ("uai", "BAYES 99999999999 1 1 1", "too short"),
    "states": ("uai", "BAYES 1 60000000 1 1 0 60000000 1", "too short"),
    "scope": ("uai", "BAYES 1 1 1 99999999999 0", "end of the file"),
    "digits": ("uai", "BAYES " + "9" * 10_000, "as an integer"),
    "parentheses": ("net", f"node A {{states = (a);}} potential (A) {{data = {'(' * 10**5}1;}}", "64 deep"),
    "braces": ("bif", "network a " + "{" * 10**5, "end with a brace"),
    "open comments": ("bif", "/* " * 10**5, "no nodes"),
    "open strings": ("net", "% \nnet { a = " + '"\\' * 10**5, "attribute = value"),
    "elements": ("xdsl", "<smile>" + "<a>" * 10**5, "limit of 64"),
    "entities": ("xml", f'<!DOCTYPE BIF [<!ENTITY e0 "x">{ENTITIES}]><BIF>&e10;</BIF>', "the entity 'e0'"),
}


@pytest.mark.parametrize("case", OVERSIZED_FILES)
def test_an_oversized_file_is_rejected_before_allocation(parse_content, case):
    format, text, message = OVERSIZED_FILES[case]
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            parse_content(text, format)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10e6


@pytest.mark.parametrize("format", FORMATS)
def test_a_node_may_have_as_many_parents_as_the_limit(parse_content, render_text, format):
    nodes = {f"P{index}": Node(["a"], np.ones(1)) for index in range(63)}
    nodes["C"] = Node(["a", "b"], np.full((1,) * 63 + (2,), 0.5), list(nodes))
    assert (
        list(parse_content(render_text(format, nodes), format).values())[-1].table.shape
        == nodes["C"].table.shape
    )


@pytest.mark.parametrize("padding", [0, 2**15 - 200, 10**6])
def test_elements_may_nest_to_the_limit_and_no_further_wherever_they_are(parse_content, render_text, padding):
    def render_nested(depth):
        inner = " " * padding + "<a>\n" * (depth - 1) + "</a>" * (depth - 1)
        return render_text("xdsl").replace("<nodes>", inner + "<nodes>")

    assert parse_content(render_nested(64), "xdsl") == create_garden()
    with pytest.raises(ValueError, match="line 66: elements are nested past"):
        parse_content(render_nested(65), "xdsl")
