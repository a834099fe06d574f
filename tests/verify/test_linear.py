"""Formulas mean the same over integers as over words, and wide sums are cheap to order there."""

from random import Random

import pytest

from eqsel.ir.terms import apply, variable
from eqsel.ir.types import int_type
from eqsel.verify.prover import Prover
from eqsel.verify.smt.formulas import Formulas, reachable, run
from eqsel.verify.smt.solver import Smt
from eqsel.verify.smt.symbolic import Symbolic

X, Y, Z = (variable(name, int_type(64)) for name in "xyz")
MASKS = (0xFF, 0xFF00, 0x80000, 0x7FFFF, 0xFFFFF, 0xFFFF0, 1)
CONSTANTS = {
    **dict.fromkeys(("and_", "or_", "xor"), MASKS),
    **dict.fromkeys(("shl", "lshr", "ashr"), (1, 7, 19, 20, 99)),
    **dict.fromkeys(("udiv", "urem"), (3, 0xFFFFF)),
}


def operations(d, a, b):
    n = d.words(20)
    yield from (getattr(n, op)(a, n.const(k)) for op, values in CONSTANTS.items() for k in values)
    yield from (n.add(a, b), n.sub(a, b), d.pick(n.slt(a, b), a, b), d.pick(n.ult(a, b), a, b))
    yield from (n.resize(a, bits, signed) for bits in (1, 19, 33) for signed in (False, True))


@pytest.mark.parametrize("seed", range(12))
def test_each_operation_has_exactly_its_value(seed):
    d, smt, random = Symbolic(Formulas()), Smt(), Random(seed)
    values = {d.choose(20): random.choice([*MASKS, 0, random.getrandbits(20)]) for _ in range(2)}
    words = [*values, *operations(d, *values)]
    expected = run(reachable(words), values)
    tests = [d.words(w.bits).eq(w, d.words(w.bits).const(expected[w])) for w in words]
    given, results = d.formulas.all(tests[:2]), d.formulas.all(tests[2:])
    smt.budget = 10**8
    assert smt._solve_in_integers(reachable([given & results]), 1) == values
    assert smt._solve_in_integers(reachable([given & ~results]), 1) is None


def test_the_least_of_wide_differences_is_cheap_to_prove_or_refute():
    source = apply("umin", apply("usub.sat", X, Y), apply("usub.sat", X, Z))
    right, wrong = (apply("usub.sat", X, apply(op, Y, Z)) for op in ("umax", "smax"))
    assert Prover().refines(source, right, effort=0.2).proved
    assert Prover().refines(source, wrong, effort=0.2).status == "refuted"
