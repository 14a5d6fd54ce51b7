import pytest

from probkit.bayesnet.inference import ordering
from tests.bayesnet import naive


@pytest.fixture
def eliminated_variables(monkeypatch):
    """Every variable that any trial eliminates."""
    variables, eliminate = [], ordering._EliminationGraph.eliminate_variable
    monkeypatch.setattr(
        ordering._EliminationGraph,
        "eliminate_variable",
        lambda *call: variables.append(call[1]) or eliminate(*call),
    )
    return variables


@pytest.mark.parametrize(("side", "max_trials"), [(33, 2), (60, 1)])
def test_a_wide_grid_is_rejected_without_trying_every_heuristic(side, max_trials, eliminated_variables):
    with pytest.raises(MemoryError, match="GiB"):
        naive.create_grid(side).query((side - 1, side - 1))
    assert len(eliminated_variables) < max_trials * side**2


def test_the_search_stops_early_for_a_high_cost_order(eliminated_variables):
    """Every heuristic finishes, with tables of 2**36 entries."""
    scopes = [range(start, start + 36) for start in range(0, 500, 35)]
    ordering.find_elimination_order(scopes, [2] * 600, (), pass_count=1)
    assert len(eliminated_variables) < 10 * 600


def test_the_declaration_order_is_tried_if_the_greedy_order_exceeds_the_limit():
    graph = naive.create_grid(33)._graph
    order = ordering.find_elimination_order(
        list(map(graph.get_family, range(33**2))), graph.cardinalities, (), pass_count=1
    )
    assert sorted(order) == list(range(33**2))


def test_a_formula_is_not_subject_to_the_memory_limit():
    assert str(naive.create_grid(50).formula((49, 49))).count("P(") == 1 + 50**2
