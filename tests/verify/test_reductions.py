from eqsel.ir.flags import ICMP, NSW
from eqsel.ir.terms import apply, compare, constant, variable
from eqsel.ir.types import int_type
from eqsel.verify.prover import Prover
from eqsel.verify.reductions import differing_parts

I64 = int_type(64)
X, Y = variable("%x", I64), variable("%y", I64)


def product(factor, flags=0):
    return apply("mul", apply("mul", factor, X), Y, flags=flags)


def test_what_differs_below_the_same_multiplies_is_proved_alone():
    is_three = compare("icmp", ICMP["eq"], X, constant(I64, 3))
    twelve = constant(I64, 12)
    chosen = apply("select", is_three, apply("shl", X, constant(I64, 2)), twelve)
    assert differing_parts(product(chosen), product(twelve)) == [(chosen, twelve)]
    assert Prover().refines(product(chosen), product(twelve), effort=0.2).proved
    assert not Prover().refines(product(chosen), product(twelve, NSW)).proved
    assert not Prover().refines(product(chosen), product(constant(I64, 13))).proved
