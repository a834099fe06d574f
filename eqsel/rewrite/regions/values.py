"""Put a form's values through the rules for expressions, so that it is timed at its best."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from eqsel.ir.operators import OPERATORS
from eqsel.ir.regions.forms import CODE, VALUES, walk
from eqsel.ir.slices import Program, Slice
from eqsel.ir.terms import Term, postorder, substitute, variable
from eqsel.rewrite.budget import RIVALS
from eqsel.rewrite.explore import Exploration, explore
from eqsel.rewrite.repair import Repairer
from eqsel.rewrite.tools import Tools
from eqsel.targets.model import CpuModel

Repair = Callable[[], Term | None]


def simplified(code: Term, model: CpuModel, tools: Tools) -> list[tuple[Term, Repair]]:
    """The same accesses and branches with cheaper values, each with the way to a proved version."""
    operands = [arg for each in walk(code) for arg in each.args if arg.type is not CODE]
    values = [v for each in operands for v in (each.args if each.type is VALUES else [each])]
    hidden = {
        term: variable(f"%opaque.{index}", term.type)
        for index, term in enumerate(postorder(values))
        if term.args and term.op not in OPERATORS
    }
    old = [value for value in dict.fromkeys(values) if value.args and value not in hidden]
    if not old or not tools.rulebook.rules:
        return []
    piece = Slice(tuple(substitute(old, hidden)))
    exploration = Exploration(piece, model, "latency", RIVALS)
    explore([exploration], tools)
    shown = {name: term for term, name in hidden.items()}

    def with_values(program: Program) -> Term:
        return substitute([code], dict(zip(old, substitute(program, shown), strict=True)))[0]

    def repair(program: Program) -> Term | None:
        proved = Repairer(tools.prover, piece).prove(program)
        return with_values(proved) if proved else None

    return [(with_values(each), partial(repair, each)) for each in exploration.candidates()]
