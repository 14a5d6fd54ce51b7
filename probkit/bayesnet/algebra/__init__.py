"""Tables of fractions and symbolic expressions, and polynomial arithmetic on them."""
