"""A tiny float format proves only what holds in the real ones."""

import itertools
from random import Random

import pytest

from eqsel.ir.flags import FCMP, NNAN, NSZ
from eqsel.ir.terms import Term, apply, compare, constant, variable
from eqsel.ir.types import I1, parse_type
from eqsel.verify.miniature import in_miniature
from eqsel.verify.programs import Claim, Side
from eqsel.verify.prover import Prover
from eqsel.verify.refinement import decide
from eqsel.verify.smt.solver import Smt

HALF, FLOAT, DOUBLE = map(parse_type, ("half", "float", "double"))
X, Y = variable("%x", FLOAT), variable("%y", FLOAT)
ONE, NEXT = constant(FLOAT, 0x3F800000), constant(FLOAT, 0x3F800001)
EXTREMES = ("minnum", "maxnum", "minimum", "maximum")


def widened(term):
    return Term("fpext", DOUBLE, (term,))


def narrowed(term):
    return Term("fptrunc", FLOAT, (term,))


def less(a, b):
    return compare("fcmp", FCMP["olt"], a, b)


def shrunk(source, target, undef=()):
    return in_miniature(Claim(Side(source), Side(target)), undef)


@pytest.mark.parametrize("op", EXTREMES)
def test_an_extreme_through_conversions_is_cheap(op):
    source = narrowed(apply(op, widened(X), widened(Y)))
    assert Prover().refines(source, apply(op, X, Y), effort=1).proved


def test_an_extreme_of_differences_is_cheap():
    zero = constant(FLOAT, FLOAT.sign_bit)
    source = apply("maxnum", apply("fsub", zero, X), apply("fsub", zero, Y))
    assert Prover().refines(source, apply("fneg", apply("minnum", X, Y)), effort=2).proved


def test_what_only_the_real_format_shows_is_still_proved():
    between = apply("and", less(ONE, X), less(X, NEXT))
    assert Prover().refines(between, constant(I1, 0), effort=4).proved


def test_there_is_room_for_each_input_between_two_constants():
    values = [ONE, *(variable(f"%{n}", FLOAT) for n in range(5)), constant(FLOAT, 0x40000000)]
    rising = less(*values[:2])
    for a, b in itertools.pairwise(values):
        rising = apply("and", rising, less(a, b))
    assert Prover().refines(rising, constant(I1, 0), effort=8).status == "refuted"


def test_rounding_and_subnormals_are_left_to_the_real_format():
    wide = variable("%w", DOUBLE)
    assert not shrunk(widened(narrowed(wide)), wide)
    tenth = constant(DOUBLE, 0x3FB999999999999A)
    assert not shrunk(narrowed(apply("minimum", widened(X), tenth)), X)
    assert not shrunk(Term("is.fpclass", I1, (widened(X),), 0, 0x90), constant(I1, 0))
    assert not shrunk(apply("fadd", X, ONE), X)
    assert not shrunk(apply("minimum", X, constant(FLOAT, "undef")), X)


def random_term(random, depth):
    if not depth or random.random() < 0.2:
        bits = random.choice([0, 0x8000, 0x3C00, 0x3C01, 0x7C00, 0x7E00, 0x7D00, 0xFE01])
        return random.choice([constant(HALF, bits), *[variable(n, HALF) for n in "xxy"]])
    a, b = random_term(random, depth - 1), random_term(random, depth - 1)
    op, flags = random.choice([*EXTREMES, "fneg", "fabs", "select"]), random.choice([0, NNAN, NSZ])
    if op == "select":
        return apply(op, compare("fcmp", random.randrange(1, 15), a, b), a, b, flags=flags)
    return apply(op, a, flags=flags) if op[0] == "f" else apply(op, a, b, flags=flags)


def test_each_random_claim_that_it_proves_holds_for_half():
    random, smt, proved = Random(1), Smt(), 0
    for _ in range(400):
        claim = Claim(Side(random_term(random, 2)), Side(random_term(random, 1)))
        smt.budget = 10**7
        if (tiny := in_miniature(claim, ())) and decide(smt, tiny[0], False).proved:
            smt.budget = 10**8
            assert decide(smt, claim, False).proved, claim
            proved += 1
    assert proved > 20
