import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from probkit.bayesnet.algebra import ring
from probkit.bayesnet.algebra.expressions import ExpressionBuilder
from probkit.bayesnet.algebra.polynomials import Terms

VARIABLES = (*sympy.symbols("t10 t2 a"), sympy.Symbol("a", positive=True))
TERMS = st.dictionaries(st.tuples(*[st.integers(0, 3)] * 4), st.integers(-4, 4).filter(bool), max_size=8)


def build_with_sympy(terms, variables=VARIABLES):
    return sympy.Add(
        *(c * sympy.Mul(*map(pow, variables, powers, strict=False)) for powers, c in terms.items())
    )


@given(TERMS, st.sampled_from([1, 2, -3, 6]), st.sampled_from([VARIABLES[0], sympy.Dummy(), sympy.pi]))
def test_a_built_polynomial_is_identical_to_the_sympy_expression(terms, divisor, first):
    variables = first, *VARIABLES[1:]
    assert (
        ExpressionBuilder(variables).build_polynomial(Terms.from_monomials(terms, terms.values(), 4), divisor)
        == build_with_sympy(terms, variables) / divisor
    )


@pytest.mark.parametrize("flint", [ring.flint, None], ids=["as installed", "without flint"])
@given(TERMS, TERMS.filter(bool), st.one_of(st.just({(0, 0, 0, 0): 6}), TERMS.filter(bool)))
def test_quotients_have_their_value_and_no_common_factor(flint, numerator_terms, denominator_terms, common):
    dividend, divisor = (
        sympy.expand(build_with_sympy(terms) * build_with_sympy(common))
        for terms in (numerator_terms, denominator_terms)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ring, "flint", flint)
        polynomials = ring.Ring([np.array([dividend, divisor, *VARIABLES])])
        (numerator, denominator, _), _ = polynomials.clear_denominators([dividend, divisor, VARIABLES[0]])
        [quotient] = polynomials.compute_quotients([numerator], denominator)
    numerator, denominator = quotient.as_numer_denom()
    assert sympy.expand(numerator * divisor - denominator * dividend) == 0
    assert quotient == 0 or sympy.gcd(numerator, denominator) == 1
    assert quotient == quotient.func(*quotient.args) if quotient.args else quotient.is_Atom
