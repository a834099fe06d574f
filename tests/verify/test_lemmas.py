"""Each lemma is itself proved, in formats small enough to spell the arithmetic out."""

from itertools import product

import pytest

from eqsel.ir.meaning.floats import Floats
from eqsel.verify.miniature import tiny_format
from eqsel.verify.smt.abstraction import lemmas
from eqsel.verify.smt.formulas import Formulas, is_hard, reachable, run
from eqsel.verify.smt.solver import Smt
from eqsel.verify.smt.symbolic import Symbolic

NARROW, WIDE = tiny_format(3, 2), tiny_format(5, 7)
ROUNDINGS = ("floor", "ceil", "trunc", "round", "roundeven")


def lemmas_of(*words):
    d = Symbolic(words[0].formulas)
    constants = [d.words(NARROW.bits).const(each) for each in (1, 0b001100, 0b110101, 0b011011)]
    constants += [d.words(WIDE.bits).const(each) for each in (0x781, 0x17C0, 0x9F0)]
    found = list(lemmas([node for node in reachable(words) if is_hard(node)], constants))
    assert found
    return found


def assert_proved(*words):
    smt = Smt()
    smt.budget = 10**9
    assert smt.solve(~words[0].formulas.all(lemmas_of(*words))) is None


@pytest.fixture
def d():
    return Symbolic(Formulas())


def fresh(d, name, type=NARROW):
    arity = {"add": 2, "mul": 2, "div": 2, "rem": 2, "fma": 3}.get(name, 1)
    return d.float_op(name, type, *(d.choose(type.bits) for _ in range(arity)))


@pytest.mark.parametrize("name", ["add", "mul", "div", "fma", "sqrt", *ROUNDINGS])
def test_arithmetic_in_two_formats(d, name):
    assert_proved(fresh(d, name), fresh(d, name))
    if name != "fma":
        assert_proved(fresh(d, name), fresh(d, name, WIDE))


def test_one_rounding_after_another(d):
    assert_proved(*(fresh(d, name) for name in ROUNDINGS))


@pytest.mark.parametrize("name", ["mul", "div"])
def test_scaling_by_a_constant(d, name):
    n = d.words(NARROW.bits)
    factors = (0, 1, 0b001010, 0b001010, 0b110001, NARROW.infinity)
    assert_proved(*(d.float_op(name, NARROW, d.choose(n.bits), n.const(k)) for k in factors))


def test_conversions_between_formats(d):
    pairs = [(NARROW, WIDE), (WIDE, NARROW), (tiny_format(2, 4), NARROW)] * 2
    assert_proved(*(d.float_to_float(a, b, d.choose(a.bits)) for a, b in pairs))


@pytest.mark.parametrize("signed", [False, True])
def test_conversions_from_integers(d, signed):
    cases = product((1, 3, 6, 9), (NARROW, WIDE))
    assert_proved(*(d.int_to_float(bits, signed, type, d.choose(bits)) for bits, type in cases))


def test_integer_operations(d):
    n, a, b = d.words(6), d.choose(6), d.choose(6)
    assert_proved(n.udiv(a, b), n.urem(a, b), n.count_ones(a), n.sdiv(a, b), n.udiv(a, n.shl(a, b)))
    assert_proved(n.mul(a, b))
    assert_proved(
        *(n.mul_overflows(a, n.const(k), s) for k in range(16, 48) for s in (False, True))
    )


@pytest.mark.parametrize("op", ["mul", "udiv", "sdiv"])
def test_two_numbers_scaled_by_a_third(d, op):
    scale = d.choose(5)
    assert_proved(*(getattr(d.words(5), op)(d.choose(5), scale) for _ in range(2)))


def test_the_remainder_on_every_input(d):
    """Z3 has no such operation."""
    a, b = d.choose(NARROW.bits), d.choose(NARROW.bits)
    order = reachable([d.formulas.all(lemmas_of(d.float_op("rem", NARROW, a, b)))])
    assert all(run(order, {a: x, b: y})[order[-1]] for x, y in product(range(32), repeat=2))


def test_a_false_lemma_would_be_caught(d):
    smt, root = Smt(), fresh(d, "sqrt")
    smt.budget = 10**9
    assert smt.solve(Floats(d, NARROW).is_nan(root)) is not None
