"""The optimizer lowers the same cost that the other commands report."""

from functools import reduce

import pytest

from eqsel.extract.weights import Weights
from eqsel.ir.slices import Slice
from eqsel.ir.terms import apply, variable
from eqsel.ir.text.reader import read_module
from eqsel.ir.types import int_type
from eqsel.lab.compare import FunctionBody
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module
from eqsel.targets.select import load_model

ZEN = load_model("znver3")


def chain_of_multiplies(factors):
    parameters = ", ".join(f"i64 %a{index}" for index in range(factors))
    names = ["%a0", *(f"%m{index}" for index in range(1, factors))]
    body = "".join(f"{names[i]} = mul i64 {names[i - 1]}, %a{i}\n" for i in range(1, factors))
    return read_module(f"define i64 @f({parameters}) {{\n{body}ret i64 {names[-1]}\n}}")


def product(*terms):
    return reduce(lambda left, right: apply("mul", left, right), terms)


def reported_cost(module):
    return FunctionBody(module, module.functions[0]).cost(ZEN, "latency")


def test_the_optimizer_prices_by_the_critical_path_as_compare_does():
    a, b, c, d = (variable(f"%{name}", int_type(64)) for name in "abcd")
    chain, tree = product(a, b, c, d), product(product(a, b), product(c, d))
    assert [ZEN.program_cost([root]).latency for root in (chain, tree)] == [9, 6]
    weights = Weights(Slice((chain,)), ZEN, "latency")
    assert weights.total([tree]) < weights.total([chain])
    assert weights.cost([chain]) == pytest.approx(reported_cost(chain_of_multiplies(4)), abs=0.01)


@pytest.mark.parametrize("backend_check", [True, False])
@pytest.mark.parametrize(("factors", "depth"), [(4, 2), (8, 3)])
def test_a_chain_of_multiplies_becomes_a_tree(factors, depth, backend_check):
    module = chain_of_multiplies(factors)
    before = reported_cost(module)
    optimize_module(module, Options(cpu="znver3", objective="latency", backend_check=backend_check))
    cycles_saved = 3 * (factors - 1 - depth)
    assert before - reported_cost(module) == pytest.approx(0.75 * cycles_saved, abs=0.02)
