"""The sources that need no test data, and the names by which all are left out."""

from random import Random

import pytest

from eqsel.egraph.rulebook import load_rulebook
from eqsel.ir.flags import EDGE, ICMP, NUW
from eqsel.ir.slices import Slice
from eqsel.ir.terms import Term, apply, compare, constant, constant_lanes, postorder, variable
from eqsel.ir.types import int_type
from eqsel.options import Options
from eqsel.propose.cases import without_guards
from eqsel.propose.shuffles import with_lanes_traced
from eqsel.rewrite.budget import SEARCH
from eqsel.rewrite.explore import Exploration, explore
from eqsel.rewrite.tools import Tools
from eqsel.targets.select import load_model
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
    assert [*without_guards(Slice((bytes_needed(EDGE | NUW, 0),)))] == [(bytes_needed(0),)]
    assert [*without_guards(Slice((bytes_needed(EDGE | NUW, 2),)))] == []


def explored(root, *rules, objective="speed"):
    each = Exploration(Slice((root,)), load_model("x86-64"), objective, SEARCH)
    explore([each], Tools(load_rulebook(["default", *rules]), Options()))
    return each


def test_a_guard_goes_if_another_form_of_the_general_case_agrees():
    each = explored(bytes_needed(EDGE, 1), "-synthesis")
    (best,) = each.best(each.plain_weights)
    assert apply("or", X, number(1)) in postorder([best])
    assert all(term.op != "select" for term in postorder([best]))


def test_a_guard_of_a_whole_range_is_tried_on_rows():
    is_small = compare("icmp", ICMP["ult"], X, number(2))
    bits = apply("sub", number(32), apply("ctlz", apply("add", X, number(-1))))
    each = explored(apply("select", is_small, number(1), apply("shl", number(1), bits)))
    found = [root for (root,), origin in each.found.items() if origin == "guard-removal"]
    assert found and all(Prover().refines(*each.slice.roots, r, undef=False).proved for r in found)


def needing(source):
    a, b, c = (variable(name, I32) for name in ("%a", "%b", "%c"))
    wide, pair = variable("%w", int_type(128)), variable("%v", int_type(32, 2))
    mixed = constant_lanes(pair.type, [2, 8])
    is_less = compare("icmp", ICMP["ult"], a, b)
    return {
        "synthesis": apply("add", apply("and", a, b), apply("or", a, b)),
        "guard-removal": bytes_needed(EDGE, 0),
        "case-split": apply(
            "mul", apply("shl", c, apply("select", is_less, a, b)), Term("zext", I32, (is_less,))
        ),
        "shuffles": shuffle(*[shuffle(pair, pair, 1, 0)] * 2, 1, 0),
        "balancing": apply("mul", apply("mul", apply("mul", a, b), c), X),
        "lane-by-lane": apply("udiv", pair, mixed),
        "narrowing": apply("udiv", wide, constant(wide.type, 16)),
    }[source]


@pytest.mark.parametrize(
    "source",
    [
        *("synthesis", "guard-removal", "case-split", "shuffles"),
        *("balancing", "lane-by-lane", "narrowing"),
    ],
)
def test_each_source_is_dropped_by_its_own_name(source):
    assert source in explored(needing(source), objective="latency").found.values()
    without = explored(needing(source), f"-{source}", objective="latency")
    assert source not in without.found.values()


@pytest.mark.parametrize("source", ["synthesis", "shuffles", "narrowing", "lane-by-lane"])
def test_what_a_source_finds_joins_the_e_graph(source):
    each = explored(needing(source))
    assert source in {each.found.get(program) for program in each.loaded}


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
