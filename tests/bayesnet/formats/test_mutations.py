"""Every mutation of a file gives a valid network or an error with a line.

The number of mutants follows the hypothesis profile: HYPOTHESIS_PROFILE=long makes many more.
"""

import random
import re

import numpy as np
import pytest
from hypothesis import settings

from probkit.bayesnet.formats import bif, hugin, uai, xdsl, xmlbif
from probkit.bayesnet.formats.builder import ParseError
from tests.bayesnet.formats import test_bif, test_hugin, test_xdsl
from tests.bayesnet.formats.samples import create_garden

SPECIAL_FRAGMENTS = [
    *(bytes([byte]) for byte in b"(){}[]<>|;,=\"'\\%#&/*- \n\r\0\xff"),
    *b"// /* */ 0 -1 1e308 1e999 1e-999 nan inf 99999999999 default table property class &amp; <!--".split(),
    *(text.encode() for text in ("²", "٣", "\u2028", "\ufeff", "9" * 5000)),
]


def render_text(module):
    return "".join(module.render_network(create_garden()))


SPECIAL_NODES = test_xdsl.DETERMINISTIC.replace("Mud", "Mire") + test_xdsl.create_noisy_max(
    [[0.5, 0.25, 0.25]] * 6
)
SEEDS = {
    bif: [render_text(bif), test_bif.OLD_DIALECT],
    hugin: [render_text(hugin), test_hugin.GARDEN],
    uai: [render_text(uai)],
    xdsl: [render_text(xdsl), render_text(xdsl).replace("</nodes>", SPECIAL_NODES + "</nodes>")],
    xmlbif: [render_text(xmlbif)],
}


def mutate_content(content, rng):
    """A few bytes, words or lines are dropped, repeated or replaced."""
    for _ in range(rng.randint(1, 3)):
        fragments = re.findall(rng.choice([rb"[\s\S]", rb"[\w.]+|[\s\S]", rb".*\n|.+"]), content) or [b""]
        index = rng.randrange(len(fragments))
        new = rng.choice(
            [
                b"",
                rng.choice(fragments),
                rng.choice(SPECIAL_FRAGMENTS),
                fragments[index] * rng.choice([2, 100]),
            ]
        )
        fragments[index : index + rng.randint(0, 1)] = [new]
        content = b"".join(fragments)
    return content


def assert_valid(nodes):
    for name, node in nodes.items():
        assert len(set(node.states)) == len(node.states)
        assert node.table.shape == tuple(len(nodes[member].states) for member in (*node.parents, name))
        assert node.table.min() >= 0
        assert np.abs(node.table.sum(axis=-1) - 1).max() < 1e-12
    sorted_nodes = set()
    for _ in nodes:
        sorted_nodes |= {name for name, node in nodes.items() if sorted_nodes.issuperset(node.parents)}
    assert sorted_nodes == set(nodes)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("module", SEEDS, ids=lambda module: module.__name__.rpartition(".")[2])
def test_a_mutant_is_a_valid_network_or_an_error_with_a_line(module):
    rng, n_mutants, n_valid = random.Random(0), 100 * settings().max_examples, 0
    for _ in range(n_mutants):
        content = mutate_content(rng.choice(SEEDS[module]).encode(), rng)
        try:
            nodes, _ = module.parse_network(content)
        except ParseError as error:
            line = error.line
        else:
            assert_valid(nodes)
            n_valid += 1
            continue
        assert 1 <= line <= len(content.splitlines()) + 1, content
    assert 0.02 * n_mutants < n_valid < 0.8 * n_mutants
