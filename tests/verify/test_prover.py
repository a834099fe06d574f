"""The prover on terms: poison, undef, choices, assumptions and limits."""

from random import Random

import pytest
from random_ir import Generator, agrees, expected_lanes, random_constant, run_term

from eqsel.ir import flags as F
from eqsel.ir.operators import can_trap
from eqsel.ir.terms import (
    FALSE,
    TRUE,
    Term,
    apply,
    compare,
    constant,
    constant_lanes,
    inputs_of,
    postorder,
    variable,
)
from eqsel.ir.types import I1, int_type, parse_type
from eqsel.verify.programs import makes_choices
from eqsel.verify.prover import Prover
from eqsel.verify.smt.abstraction import by_order
from eqsel.verify.smt.formulas import Formulas, reachable, run
from eqsel.verify.smt.solver import Smt

I64, DOUBLE, PAIR = int_type(64), parse_type("double"), int_type(8, 2)
x, y, z = (variable(f"%{name}", I64) for name in "xyz")
f, g, h = (variable(f"%{name}", DOUBLE) for name in "fgh")
c, d = variable("%c", I1), variable("%d", I1)
v, w = variable("%v", PAIR), variable("%w", PAIR)


@pytest.fixture(scope="module")
def refines():
    return Prover().refines


def k(value):
    return constant(I64, value)


def icmp(predicate, a, b):
    return compare("icmp", F.ICMP[predicate], a, b)


def select(*args):
    return apply("select", *args)


def freeze(term, name="f"):
    return Term("freeze", term.type, (term,), detail=name)


def test_a_proof_for_poison_carries_over_only_once_each_use_is_frozen():
    prover, doubled = Prover(), apply("shl", x, k(1))
    assert prover.refines(doubled, apply("add", x, x)).undef_inputs == (x,)
    assert prover.refines(doubled, apply("add", freeze(x), freeze(x))).proved
    for second in (x, freeze(x, "other")):
        assert not prover.refines(doubled, apply("add", freeze(x), second)).proved


def test_a_flag_may_be_dropped_but_not_added(refines):
    plain, flagged = apply("add", x, y), apply("add", x, y, flags=F.NSW)
    assert refines(flagged, plain).proved
    verdict = refines(plain, flagged)
    assert verdict.status == "refuted"
    assert run_term(flagged, verdict.counterexample).detail == ("poison",)


def test_a_select_blocks_poison_that_or_lets_through(refines):
    logical, bitwise = select(c, TRUE, d), apply("or", c, d)
    assert refines(logical, bitwise).counterexample == {c: TRUE, d: constant(I1, "poison")}
    assert refines(logical, bitwise, poison_implies=[(d, c)]).proved
    assert not refines(logical, bitwise, poison_implies=[(c, d)]).proved
    assert refines(logical, apply("or", c, freeze(d))).proved


def test_a_second_use_of_an_input_needs_a_freeze(refines):
    source, target = apply("add", apply("shl", x, k(1)), y), apply("add", apply("add", x, x), y)
    assert refines(source, target).undef_inputs == (x,)
    assert not refines(source, target).proved
    assert refines(source, target, undef=False).proved
    assert refines(source, apply("add", apply("add", freeze(x), freeze(x)), y)).proved
    assert refines(target, source).proved


def test_an_input_may_be_only_partly_undef(refines):
    # With x one of {1, 2}, the target can give 3. A wholly undef x would hide that.
    assert refines(x, apply("or", x, x)).undef_inputs == (x,)


def test_uses_that_the_source_can_match_need_no_freeze(refines):
    source = select(icmp("slt", x, y), x, y)
    assert refines(source, select(icmp("sge", x, y), y, x)).proved


def test_a_frozen_value_may_not_become_undef(refines):
    undef = k("undef")
    assert refines(undef, freeze(undef)).proved
    assert refines(freeze(undef), k(7)).proved
    assert refines(freeze(undef), undef).status == "refuted"
    steady = apply("or", freeze(k("poison")), apply("and", y, k(0)))
    assert refines(steady, y).undef_inputs == (y,)


def test_a_freeze_on_both_sides_is_one_instruction(refines):
    one, other = freeze(x, "one"), freeze(x, "other")
    assert refines(apply("xor", one, k(0)), one).proved
    assert refines(one, other).proved  # nothing else uses the first
    assert refines(apply("sub", one, one), apply("sub", one, other)).status == "refuted"
    assert refines(apply("and", one, other), apply("or", one, other)).status == "refuted"


def test_undef_lanes_of_constants(refines):
    holed, zero = constant_lanes(PAIR, [0, "undef"]), constant(PAIR, 0)
    assert refines(apply("add", v, holed), v).proved
    assert refines(apply("add", v, zero), apply("add", v, holed)).status == "refuted"
    assert refines(select(icmp("eq", v, holed), holed, v), v).proved
    assert refines(v, select(icmp("eq", v, holed), holed, v)).status == "refuted"


def test_a_fact_may_be_poison(refines):
    small, masked = icmp("ult", x, k(8)), apply("and", x, k(7))
    assert refines(masked, x, [small]).proved
    assert refines(masked, x).status == "refuted"
    assert refines(k(0), apply("lshr", x, k(3)), [small]).status == "refuted"
    assert refines(masked, x, [apply("or", small, apply("and", c, FALSE))]).status == "refuted"


def test_a_divide_is_not_speculated(refines):
    source = select(c, apply("udiv", x, y), apply("udiv", x, z))
    assert "undefined behaviour" in refines(source, apply("udiv", x, select(c, y, z))).reason
    assert refines(source, apply("udiv", x, select(freeze(c), y, z))).proved
    quotient = apply("udiv", x, y)
    assert refines(x, select(TRUE, x, quotient)).status == "refuted"
    assert refines(x, select(TRUE, x, quotient), executed=[quotient]).proved


def test_a_trap_in_one_lane_excuses_the_others(refines):
    assert refines(apply("udiv", v, constant_lanes(PAIR, [1, 0])), w).proved
    assert refines(apply("udiv", v, constant_lanes(PAIR, [1, 2])), v).status == "refuted"


def test_a_vector_counterexample_has_the_inputs_own_types(refines):
    source, target = select(c, apply("umin", v, w), v), select(c, apply("smin", v, w), v)
    found = refines(source, target).counterexample
    assert run_term(source, found) is not run_term(target, found)


@pytest.mark.parametrize(
    ("op", "a", "b", "other", "flags"),
    [("mul", x, y, z, 0), ("mul", x, y, z, F.NSW), ("fadd", f, g, h, 0), ("fmul", f, g, h, F.FAST)],
)
def test_hard_operations_hoist_at_the_lowest_effort(refines, op, a, b, other, flags):
    source = select(c, apply(op, a, b, flags=flags), apply(op, other, a, flags=flags))
    assert refines(source, apply(op, a, select(c, b, other), flags=flags)).proved


def test_floats_keep_signed_zeros_and_nan_payloads(refines):
    plus_zero, minus_zero = constant(DOUBLE, 0), constant(DOUBLE, DOUBLE.sign_bit)
    assert refines(apply("fadd", f, minus_zero), f).proved
    assert refines(apply("fadd", f, plus_zero), f).counterexample == {f: minus_zero}
    assert refines(f, apply("fadd", f, minus_zero)).status == "refuted"  # may change a NaN


def test_fast_math_is_neither_invented_nor_second_guessed(refines):
    exact, loose = apply("fadd", f, g), apply("fadd", f, g, flags=F.REASSOC)
    assert refines(loose, exact).proved
    assert refines(exact, loose).status == "undecided"
    left = apply("fadd", loose, h, flags=F.REASSOC)
    right = apply("fadd", f, apply("fadd", g, h, flags=F.REASSOC), flags=F.REASSOC)
    assert refines(left, right).status == "undecided"


def test_byte_order_decides_a_bitcast():
    low = Term("trunc", PAIR.scalar, (Term("bitcast", int_type(16), (v,)),))
    first = Term("extractelement", PAIR.scalar, (v, k(0)))
    assert Prover().refines(low, first).proved
    assert Prover(big_endian=True).refines(low, first).status == "refuted"


def test_limits_give_undecided(refines):
    source, target = apply("udiv", apply("udiv", x, k(3)), k(5)), apply("udiv", x, k(15))
    assert refines(source, target, effort=0.2).status == "undecided"
    huge = variable("%huge", int_type(100_000))
    assert "limit" in refines(apply("add", huge, huge), huge).reason


def test_deep_terms_need_no_deep_stack(refines):
    deep = x
    for step in range(3000):
        deep = apply("xor" if step % 2 else "add", deep, k(step))
    assert refines(apply("or", deep, k(0)), deep).proved
    assert refines(deep, apply("or", deep, deep)).status == "undecided"


@pytest.mark.parametrize("seed", range(4))
def test_verdicts_on_random_pairs_hold_when_run(refines, seed):
    seen = set()
    for index in range(50):
        generator, random = Generator(1000 * seed + index), Random(index)
        source = generator.root(2)
        target = generator.mutated(source)
        verdict = refines(source, target, undef=False, effort=0.3)
        seen.add(verdict.status)
        if verdict.status == "refuted" and not any(map(makes_choices, postorder([source, target]))):
            before, after = (run_term(t, verdict.counterexample) for t in (source, target))
            assert (before, after) == verdict.results
            assert after is None or not agrees(
                expected_lanes(source, verdict.counterexample), after
            )
        for _ in range(8 * verdict.proved):
            given = {t: random_constant(random, t.type) for t in inputs_of([source, target])}
            if any(t.op == "freeze" for t in postorder([source])):
                break  # a rare choice may be the one that the target relies on
            if expected := expected_lanes(source, given):
                after = run_term(target, given)
                assert after or not any(map(can_trap, postorder([target])))
                assert agrees(expected, after), (source, target, given)
    assert seen >= {"proved", "refuted"}


def test_narrowing_keeps_exactly_the_orderings_that_exist():
    random, smt, answers = Random(1), Smt(), set()
    for _ in range(150):
        formulas, smt.budget = Formulas(), 10**8
        near = random.choice((0, 0x7FFE, 0x1234, -3))
        unknowns = [formulas.variable(16) for _ in range(3)]
        words = unknowns * 2 + [formulas.const(16, near + random.randrange(5)) for _ in range(3)]
        tests = [
            formulas.apply(random.choice(("eq", "ult", "slt")), 0, tuple(random.sample(words, 2)))
            for _ in range(6)
        ]
        claim = formulas.all(random.choice((test, ~test)) for test in tests if test.op != "const")
        if claim.op == "const":
            continue
        exact = smt.solve(claim) is None
        assert (smt.solve(by_order(reachable([claim])).claim) is None) == exact
        answers.add(exact)
    assert answers == {True, False}


def test_simplifying_never_changes_a_value():
    """Random words, built once from variables and once from the constants that they stand for."""
    random = Random(2)
    arithmetic = ["add", "add", "sub", "mul", "udiv", "urem", "and_", "or_", "xor", "xor", "shl"]
    for _ in range(1500):
        formulas, bits = Formulas(), random.choice((1, 3, 8))
        model = {formulas.variable(bits): random.getrandbits(bits) for _ in range(2)}
        pool = [(node, formulas.const(bits, value)) for node, value in model.items()]
        pool += [
            (formulas.const(bits, random.choice((0, -1, 4, random.getrandbits(8)))),) * 2
            for _ in range(3)
        ]
        for _ in range(8):
            op, test = random.choice(arithmetic), random.choice(("eq", "ult", "slt"))
            widths = [random.randint(1, 12), random.randint(1, 12), bits]
            signs = [random.random() < 0.5 for _ in widths]
            kind, built = random.randrange(4), []
            for a, b, c in zip(pool[-1], *random.choices(pool, k=2), strict=True):
                wide = [
                    formulas.apply("resize", 12, (w,), s)
                    for w, s in zip((a, b), signs, strict=False)
                ]
                if kind == 0:
                    for width, signed in zip(widths, signs, strict=True):
                        a = formulas.apply("resize", width, (a,), signed)
                    built.append(a)
                elif kind == 1:
                    operands = tuple(wide) if widths[0] > 8 else (a, b)
                    built.append(formulas.pick(formulas.apply(test, 0, operands), b, c))
                else:
                    built.append(formulas.apply(op, bits, (a, b) if signs[0] else (c, a)))
            assert run(reachable(built[:1]), model)[built[0]] == built[1].detail
            pool.append(tuple(built))


@pytest.mark.parametrize("op", ["smul.overflow", "umul.overflow"])
@pytest.mark.parametrize("bits", [1, 2, 6])
def test_z3s_overflow_tests_agree_with_a_wide_product(refines, op, bits):
    a, b = (variable(name, int_type(bits)) for name in ("%a", "%b"))
    widen, wide = f"{op[0]}ext".replace("u", "z"), int_type(2 * bits)
    product = apply("mul", Term(widen, wide, (a,)), Term(widen, wide, (b,)))
    wrapped = Term(widen, wide, (Term("trunc", a.type, (product,)),))
    assert refines(icmp("ne", product, wrapped), Term(op, I1, (a, b)), effort=20).proved


def test_shared_work_is_hidden_but_still_counts_when_it_matters(refines):
    square = apply("mul", apply("add", x, y), x)
    assert refines(select(c, square, square), square).proved
    assert refines(apply("shl", square, k(1)), apply("add", square, square)).undef_inputs == (x, y)
    small = apply("and", x, k(7))
    assert refines(apply("umin", small, k(8)), small).proved
    assert set(refines(apply("umin", small, k(6)), small).counterexample) == {x}
    frozen = freeze(x)
    inner = apply("mul", frozen, y)
    assert refines(apply("add", inner, frozen), inner).status == "refuted"


def test_every_bit_of_an_offset_counts_and_so_does_provenance():
    pointer, long = parse_type("ptr"), parse_type("i64")
    p, q, x = (
        variable("%p", pointer, True),
        variable("%q", pointer, True),
        variable("%x", long, True),
    )
    moved = Term("ptradd", pointer, (p, x))
    untagged = Term("ptradd", pointer, (p, apply("and", x, constant(long, (1 << 63) - 1))))
    verdict = Prover().refines(moved, untagged)
    assert verdict.status == "refuted" and verdict.counterexample[x].detail[0] >> 63
    assert not Prover().refines(moved, q, [compare("icmp", F.EQUAL, moved, q)]).proved
    back = Term("ptradd", pointer, (moved, apply("sub", constant(long, 0), x)))
    assert Prover().refines(back, p).proved
