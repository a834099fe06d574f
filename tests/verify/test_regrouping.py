"""The shortcut for regrouped operations accepts nothing else."""

from eqsel.ir.flags import NSW
from eqsel.ir.terms import Term, apply, variable
from eqsel.ir.types import int_type
from eqsel.verify.reductions import only_regroups

A, B, C = (variable(f"%{name}", int_type(64)) for name in "abc")


def mul(left, right, flags=0):
    return apply("mul", left, right, flags=flags)


def test_flags_may_go_but_not_come():
    plain, flagged = mul(A, mul(C, B)), mul(mul(A, B, NSW), C, NSW)
    assert only_regroups(apply("sub", flagged, A), apply("sub", plain, A))
    assert not only_regroups(plain, flagged)
    assert not only_regroups(flagged, mul(A, mul(B, C, NSW), NSW))


def test_operands_count_and_operators_do_not_mix():
    assert not only_regroups(mul(mul(A, A), B), mul(A, mul(B, B)))
    assert not only_regroups(mul(apply("add", A, B), C), apply("add", A, mul(B, C)))
    assert not only_regroups(apply("sub", A, B), apply("sub", B, A))


def test_each_freeze_stays_itself():
    first, second = (Term("freeze", A.type, (arg,), 0, "f") for arg in (mul(A, B), mul(B, A)))
    assert not only_regroups(apply("sub", first, first), apply("sub", first, second))
