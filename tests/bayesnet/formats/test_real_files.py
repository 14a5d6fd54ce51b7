"""Files as other programs write them."""

import numpy as np
import pytest

from probkit import Node
from probkit.bayesnet.formats import write_network
from tests.bayesnet.formats.samples import FORMATS, assert_same_network, convert_to_indices, read_nodes

INVALID_FILES = {
    "agrum__carpo.bif": "function max",
    "agrum__carpo.bifxml": "sums to 0",
    "agrum__markov_example.uai": "Markov network",
    "genie__Pinball.xdsl": "decision",
    "hugin__Example.net": "continuous",
    "hugin__huginNetworkFromAMIDST.net": "continuous",
    "javabayes__ALARM.XML": "line 585: .* not well-formed",
    "merlin__pedigree1.uai": "sums to 0",
    "merlin__simple5.uai": "Markov network",
}


@pytest.fixture
def load_network(shared):
    return lambda name: read_nodes(next(shared.glob(f"networks/*/{name}")))


def test_every_file_is_read_or_raises_its_expected_error(shared):
    for path in shared.glob("networks/*/*"):
        if path.name in INVALID_FILES:
            with pytest.raises(ValueError, match=INVALID_FILES[path.name]):
                read_nodes(path)
        else:
            assert len(read_nodes(path)) >= 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("alarm.bif.gz", "bnlearn__alarm.net"),
        # Not agrum__alarm.bifxml: nine of its tables do not follow the order of their <GIVEN> tags.
        ("alarm.bif.gz", "weka__alarm.xbif"),
        ("asia.bif.gz", "samiam__asia.xml"),
        ("cancer.bif.gz", "bnlearn__cancer.net"),
        ("cancer.bif.gz", "samiam__cancer.xbif"),
        ("child.bif.gz", "bnlearn__child.net"),
        ("child.bif.gz", "samiam__child.xbif"),
        ("hepar2.bif.gz", "bnlearn__hepar2.net"),
        ("hepar2.bif.gz", "samiam__hepar2.xbif"),
        ("javabayes__car-starts.bif", "javabayes__car-starts.xml"),
        ("genie__CancerOR2_CPT.xdsl", "genie__CancerOR2.xdsl"),
    ],
)
def test_one_network_in_two_files_has_the_same_tables(load_network, first, second):
    assert_same_network(
        load_network(second), load_network(first), atol=1e-6
    )  # Some are written to six digits.


@pytest.mark.parametrize(
    "name",
    [
        "agrum__asia.bif",
        "agrum__asia.uai",
        "hugin__asia.net",
        "hugin__chest_clinic.net",
        "javabayes__ASIA.BIF",
        "merlin__ChestClinic.uai",
    ],
)
def test_asia_under_other_names_has_the_same_joint_probabilities(load_network, name):
    def compute_joint(nodes):
        operands = [
            each
            for index, node in convert_to_indices(nodes).items()
            for each in (node.table, [*node.parents, index])
        ]
        return np.sort(np.einsum(*operands, range(8)), axis=None)

    assert compute_joint(load_network(name)) == pytest.approx(
        compute_joint(load_network("asia.bif.gz")), rel=1e-12
    )


def test_the_two_table_orders_of_xmlbif_agree(load_network):
    old, new = load_network("javabayes__dog-problem.xml"), load_network("agrum__dog.bifxml")
    assert {n.replace("-", "_"): node.table.tolist() for n, node in old.items()} == {
        n.replace("-", "_"): node.table.tolist() for n, node in new.items()
    }


def test_weights_in_a_hugin_file_become_probabilities(load_network):
    assert load_network("agrum__test1.net")["C4"] == Node(["State 1", "State 2"], [0.1, 0.9])


@pytest.mark.parametrize("format", FORMATS)
def test_a_real_network_round_trips_bit_for_bit(load_network, tmp_path, format):
    nodes = load_network("hepar2.bif.gz")
    write_network(nodes, tmp_path / "model", format)
    assert read_nodes(tmp_path / "model", format) == (convert_to_indices(nodes) if format == "uai" else nodes)
