"""One question to Z3, paid for from a budget of its resource units and never by the clock."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import z3

from eqsel.verify.smt.encoding import Ast, Encoder, gate_estimate, has_encoding
from eqsel.verify.smt.formulas import FLOAT_OPS, Model, Node, reachable
from eqsel.verify.smt.linear import LinearEncoder, suits_integers
from eqsel.verify.verdict import Undecided

OUT_OF_BUDGET = "the solver reached its resource limit"

_QUESTIONS_PER_CONTEXT = 200  # a context frees nothing until it is closed
_UNITS_PER_GATE = 10
_UNITS_PER_NODE = 20
_SHARE_FOR_INTEGERS = 0.3
_MOST_GATES = 1_000_000


class Smt:
    def __init__(self) -> None:
        self.budget = 0
        self._encoder: Encoder | None = None
        self._asked = self._spent = 0

    def close(self, delete: Callable[[Any], None] = z3.Z3_del_context) -> None:
        if self._encoder:
            delete(self._encoder.context)
            self._encoder = None

    __del__ = close

    def spend(self, units: int) -> None:
        self.budget -= units
        if self.budget <= 0:
            raise Undecided(OUT_OF_BUDGET)

    def _open(self) -> Encoder:
        self._asked += 1
        if self._asked % _QUESTIONS_PER_CONTEXT == 0:
            self.close()
        if not self._encoder:
            # Z3 would swallow Ctrl-C and answer "unknown", which could then be remembered.
            z3.Z3_global_param_set("ctrl_c", "false")
            config = z3.Z3_mk_config()
            context = z3.Z3_mk_context(config)
            z3.Z3_del_config(config)
            # Without a handler, an error ends the process instead of raising.
            self._handler = z3.Z3_set_error_handler(context, z3.z3_error_handler)
            self._encoder, self._spent = Encoder(context), 0
        return self._encoder

    def solve(self, claim: Node, for_all: Collection[Node] = (), share: float = 1) -> Model | None:
        """Values that make `claim` true whatever the variables `for_all` are, or None if none do.

        Uses at most `share` of the budget.
        """
        if claim.op == "const":
            return {} if claim.detail else None
        order = reachable([claim])
        if not all(map(has_encoding, order)):
            raise Undecided("the result depends on frem, or on what a fast-math flag allows")
        if not for_all and suits_integers(order):
            with suppress(Undecided):
                return self._solve_in_integers(order, share * _SHARE_FOR_INTEGERS)
        gates = sum(map(gate_estimate, order))
        if gates > _MOST_GATES or gates * _UNITS_PER_GATE > self.budget:
            raise Undecided("the arithmetic is too wide for the solver's resource limit")
        self.spend(len(order) * _UNITS_PER_NODE)
        encoder = self._open()
        asts: dict[Node, Ast] = {}
        wanted: dict[Node, Ast] = {}
        bound: list[Ast] = []
        for node in order:
            if node.op != "var":
                asts[node] = encoder.operation(node, [asts[arg] for arg in node.args])
                continue
            asts[node] = encoder.variable(len(wanted) + len(bound), node.bits)
            if node in for_all:
                bound.append(z3.Z3_to_app(encoder.context, asts[node]))
            else:
                wanted[node] = asts[node]
        ast = asts[claim]
        if bound:
            variables = (z3.Ast * len(bound))(*bound)
            ast = encoder.make("forall_const", 0, len(bound), variables, 0, None, ast)
        floats = any(node.op in FLOAT_OPS[:3] for node in order)
        # QF_BV simplifies far more before it searches, which takes 3 ms to set up.
        words = "QF_BV" if sum(node.bits for node in order if node.bits > 8) > 300 else "QF_FD"
        logic = "" if bound else "QF_FPBV" if floats else words
        return self._check(encoder, logic, ast, wanted, int(self.budget * share) + 1)

    def _solve_in_integers(self, order: Sequence[Node], share: float) -> Model | None:
        self.spend(len(order) * _UNITS_PER_NODE)
        encoder = self._open()
        linear = LinearEncoder(encoder)
        asts: dict[Node, Ast] = {}
        for node in order:
            asts[node] = linear.operation(node, [asts[arg] for arg in node.args])
        wanted = {node: asts[node] for node in order if node.op == "var"}
        claim = encoder.all([asts[order[-1]], *linear.bounds])
        return self._check(encoder, "QF_UFLIA", claim, wanted, int(self.budget * share) + 1)

    def _check(
        self, encoder: Encoder, logic: str, claim: Ast, wanted: dict[Node, Ast], limit: int
    ) -> Model | None:
        context, make = encoder.context, encoder.make
        solver = make("solver_for_logic", make("string_symbol", logic)) if logic else make("solver")
        z3.Z3_solver_inc_ref(context, solver)
        try:
            z3.Z3_update_param_value(context, "rlimit", str(min(limit, 2**31)))
            z3.Z3_solver_assert(context, solver, claim)
            answer = z3.Z3_solver_check(context, solver)
            self._account(context, solver)
            if answer == z3.Z3_L_UNDEF:
                raise Undecided(OUT_OF_BUDGET)
            return _read_model(context, solver, wanted) if answer == z3.Z3_L_TRUE else None
        except z3.Z3Exception as error:
            raise Undecided(f"the solver gave up ({error})") from None
        finally:
            z3.Z3_solver_dec_ref(context, solver)

    def _account(self, context: Any, solver: Any) -> None:
        statistics = z3.Z3_solver_get_statistics(context, solver)
        z3.Z3_stats_inc_ref(context, statistics)
        for index in reversed(range(z3.Z3_stats_size(context, statistics))):
            if z3.Z3_stats_get_key(context, statistics, index) == "rlimit count":
                small = z3.Z3_stats_is_uint(context, statistics, index)
                read = z3.Z3_stats_get_uint_value if small else z3.Z3_stats_get_double_value
                total = int(read(context, statistics, index))
                self.budget -= total - self._spent
                self._spent = total
                break
        z3.Z3_stats_dec_ref(context, statistics)


def _read_model(context: Any, solver: Any, wanted: dict[Node, Ast]) -> Model:
    model = z3.Z3_solver_get_model(context, solver)
    z3.Z3_model_inc_ref(context, model)
    values: Model = {}
    out = (z3.Ast * 1)()
    for node, ast in wanted.items():
        z3.Z3_model_eval(context, model, ast, True, out)
        if node.bits:
            values[node] = int(z3.Z3_get_numeral_string(context, out[0]))
        else:
            values[node] = int(z3.Z3_get_bool_value(context, out[0]) == z3.Z3_L_TRUE)
    z3.Z3_model_dec_ref(context, model)
    return values
