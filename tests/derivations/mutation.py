"""Single edits to a printed formula: of a sign, a constant, an index or a relation."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import sympy
from sympy import Add, Basic, Indexed, Product, Sum, Symbol, Tuple

from probkit.symbolic import Formula
from probkit.symbolic.rendering.notation import DensityWithLog, Probability

# Only to relations that contradict or strengthen the original: "=" weakened to "≥" is still true.
MUTATED_RELATIONS = {"=": ("≠", ">"), "≥": ("≤", "=", ">"), "≤": ("≥", "=", "<")}


class Mutant(NamedTuple):
    kind: str
    formula: Formula


def generate_mutants(formula) -> list[Mutant]:
    """Return the distinct mutants of `formula`, without those that are equivalent by algebra alone."""
    parts = [part if index % 2 else sympy.sympify(part) for index, part in enumerate(formula.parts)]
    indices = sorted({index for part in parts[::2] for index in find_indices(part)}, key=str)
    mutants = {}
    for position, part in enumerate(parts):
        if position % 2:
            edits = [("relation", other) for other in MUTATED_RELATIONS.get(part, ())]
        else:
            edits = [("sign", -part), ("constant", 2 * part), ("constant", part + 1)]
            edits = [edit for edit in [*edits, *mutate_node(part, indices)] if not is_same(edit[1], part)]
        for kind, edited in edits:
            mutant = Formula(*parts[:position], edited, *parts[position + 1 :], note=formula.note)
            if not rescales_zero(formula, part, edited):
                mutants.setdefault(mutant.parts, Mutant(kind, mutant))
    return list(mutants.values())


def find_indices(expr) -> set[Symbol]:
    """Return the symbols in subscripts, in the values of events, and in a network's probabilities."""
    subexpressions = [index for entry in expr.atoms(Indexed) for index in entry.indices]
    for term in expr.atoms(Probability):
        for event in (*term.args[0], *term.args[1]):
            if isinstance(event, sympy.Eq):
                subexpressions.append(event.rhs)
            elif isinstance(event, Symbol) and event.name[0].isupper():
                subexpressions.append(event)
    return {symbol for subexpression in subexpressions for symbol in subexpression.atoms(Symbol)}


def mutate_node(node, indices) -> Iterator[tuple[str, Basic]]:
    """Yield (kind, copy of `node` with one edit) for every printed position inside `node`."""
    if isinstance(node, DensityWithLog):  # Only its first argument is printed.
        yield from mutate_node(node.args[0], indices)
        return
    if node.is_Number:
        yield "constant", node + 1
        yield "sign", -node
    elif isinstance(node, Symbol) and node in indices:
        yield from (("index", other) for other in indices if other != node)
    elif isinstance(node, Indexed):
        entry_indices = list(node.indices)
        for position, index in enumerate(entry_indices):
            if index.is_Symbol:
                yield "index", node.base[*entry_indices[:position], index + 1, *entry_indices[position + 1 :]]
        for first, second in combinations(range(len(entry_indices)), 2):
            swapped = entry_indices.copy()
            swapped[first], swapped[second] = entry_indices[second], entry_indices[first]
            yield "index", node.base[*swapped]
    elif isinstance(node, Add):
        yield from (("sign", node - 2 * term) for term in node.args)
    elif isinstance(node, sympy.log):
        yield "sign", sympy.log(1 / node.args[0])
    for position, argument in enumerate(node.args):
        if isinstance(node, Sum | Product) and position:
            edits = [("constant", Tuple(argument[0], argument[1] + 1, argument[2]))]
        elif isinstance(node, Indexed) and not position:
            continue
        else:
            edits = mutate_node(argument, indices)
        for kind, edited in edits:
            arguments = (*node.args[:position], edited, *node.args[position + 1 :])
            if isinstance(node, sympy.Eq):
                yield kind, node.func(*arguments, evaluate=False)
            else:
                yield kind, node.func(*arguments)


def is_same(edited, original) -> bool:
    return edited == original or edited.has(sympy.zoo, sympy.nan)


def rescales_zero(formula, part, edited) -> bool:
    """Return whether the mutant only multiplies the one other side of "… = 0" by a constant."""
    if len(formula.parts) != 3 or formula.parts[1] != "=" or 0 not in formula.parts[::2]:
        return False
    return not isinstance(part, str) and part != 0 and (edited / part).is_number and edited != 0
