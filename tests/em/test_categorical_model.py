import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probkit._em.categorical_model import CategoricalTable
from probkit._em.parameterization import Parameterization


@pytest.mark.parametrize("shape", [(3,), (2, 3, 3)])
@pytest.mark.parametrize("pseudocount", [0, 1.5])
def test_m_step_maximizes_the_expected_log_posterior(shape, pseudocount):
    rng, model, table = np.random.default_rng(0), CategoricalTable(pseudocount), np.full(shape, 1 / 3)
    counts = model.create_statistics(table) + rng.exponential(size=shape)

    def compute_objective(table):
        return (counts * model.compute_log_probabilities(table)).sum() + model.compute_log_prior(table)

    values = {"table": model.run_m_step(table, counts)}
    parameterization = Parameterization(values, {"table": model.get_constraint()})
    for step in 1e-3 * rng.normal(size=(20, parameterization.size)):
        perturbed = parameterization.constrain(parameterization.unconstrain(values) + step)
        assert compute_objective(perturbed["table"]) < compute_objective(values["table"])


def test_structural_zeros_get_no_pseudocount():
    table = CategoricalTable(pseudocount=1).run_m_step(np.array([0.5, 0, 0.5]), np.array([2.0, 0, 0]))
    assert_allclose(table, [0.75, 0, 0.25])


def test_fixed_table_and_rows_without_counts_are_unchanged():
    table, counts = np.array([[0.2, 0.8], [0.4, 0.6]]), np.array([[0.0, 0], [3, 1]])
    assert_array_equal(CategoricalTable(is_fixed=True).run_m_step(table, counts), table)
    assert_array_equal(CategoricalTable().run_m_step(table, counts), [[0.2, 0.8], [0.75, 0.25]])
