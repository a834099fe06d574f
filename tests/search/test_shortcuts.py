"""The forms that are offered for every slice, with no test data."""

from random import Random

from eqsel.ir.flags import EDGE, ICMP, NUW
from eqsel.ir.terms import Term, apply, compare, constant, postorder, variable
from eqsel.ir.types import int_type
from eqsel.search.shuffles import with_lanes_traced
from eqsel.search.special_cases import unguarded, without_special_cases
from eqsel.verify.prover import Prover

I32 = int_type(32)
X = variable("%x", I32)


def number(value):
    return constant(I32, value)


def bytes_needed(flags, for_zero=None):
    bits = apply("sub", number(39), apply("ctlz", X, flags=flags & EDGE), flags=flags & NUW)
    count = apply("lshr", bits, number(3))
    is_zero = compare("icmp", ICMP["eq"], X, number(0))
    return count if for_zero is None else apply("select", is_zero, number(for_zero), count)


def test_a_guard_goes_only_if_the_general_case_agrees():
    assert without_special_cases((bytes_needed(EDGE | NUW, 0),)) == [(bytes_needed(0),)]
    assert without_special_cases((bytes_needed(EDGE | NUW, 2),)) == []


def test_a_guard_that_treats_zero_as_one_becomes_a_set_bit():
    ((found,),) = without_special_cases((bytes_needed(EDGE, 1),))
    assert apply("ctlz", apply("or", X, number(1)), flags=EDGE) in postorder([found])


def test_a_guarded_shift_is_offered_with_its_amount_wrapped():
    is_small = compare("icmp", ICMP["ult"], X, number(32))
    guarded = apply("select", is_small, apply("shl", number(1), X), number(1))
    wrapped = apply("shl", number(1), apply("and", X, number(31)))
    assert (wrapped,) in [program for _, _, program in unguarded((guarded,), [guarded])]


def shuffle(a, b, *mask):
    return Term("shufflevector", int_type(a.type.bits, len(mask)), (a, b), 0, mask)


def test_widening_and_narrowing_cancel_across_a_select():
    c, a, b = (variable(n, int_type(bits, 2)) for n, bits in (("c", 1), ("a", 8), ("b", 8)))
    wide = apply(
        "select", *(shuffle(v, constant(v.type, "poison"), 0, 1, -1, -1) for v in (c, a, b))
    )
    assert with_lanes_traced((shuffle(wide, wide, 0, 5),)) == [(apply("select", c, a, b),)]


def random_vector(random, lanes, depth):
    type, kind = int_type(2, lanes), random.randrange(5) if depth else 0
    if not kind:
        return random.choice(
            [constant(type, "poison"), *(variable(n * lanes, type) for n in "aab")]
        )
    if kind == 1:
        return apply("add", *(random_vector(random, lanes, depth - 1) for _ in range(2)))
    count = random.choice((2, 3))
    a, b = (random_vector(random, count, depth - 1) for _ in range(2))
    if kind > 2:
        return shuffle(a, b, *(random.randrange(-1, 2 * count) for _ in range(lanes)))
    lane = Term("extractelement", type.scalar, (a, number(random.randrange(count))))
    base = random_vector(random, lanes, depth - 1)
    return Term("insertelement", type, (base, lane, number(random.randrange(lanes))))


def test_traced_lanes_refine_random_shuffles():
    random, prover, shorter = Random(0), Prover(), 0
    for _ in range(300):
        root = random_vector(random, random.choice((2, 3)), 3)
        for (traced,) in with_lanes_traced((root,)):
            assert prover.refines(root, traced, undef=False, effort=8).proved
            shorter += len(postorder([traced])) < len(postorder([root]))
    assert shorter > 100


def test_a_select_of_a_blend_and_its_own_operand_is_blended_last():
    c, a, b = (variable(n, int_type(bits, 2)) for n, bits in (("c", 1), ("a", 8), ("b", 8)))
    blended_first = apply("select", c, shuffle(a, b, 0, 3), b)
    assert with_lanes_traced((blended_first,)) == [(shuffle(apply("select", c, a, b), b, 0, 3),)]
    assert with_lanes_traced((apply("select", c, shuffle(a, b, 1, 3), b),)) == []


def test_a_vector_whose_lanes_are_all_replaced_is_not_read():
    vector, scalar = variable("v", int_type(32, 2)), variable("y", I32)
    half = Term("insertelement", vector.type, (vector, X, number(0)))
    ((whole,),) = with_lanes_traced((half.with_args((half, scalar, number(1))),))
    assert vector not in postorder([whole])
    assert with_lanes_traced((half.with_args((half, scalar, number(0))),)) == []
