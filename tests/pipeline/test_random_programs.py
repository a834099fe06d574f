"""Random select-heavy functions give the same results on this machine after eqsel as before."""

from random import Random

import pytest
from jit import Jit
from random_ir import Generator, agrees, expected_lanes, random_constant

from eqsel.ir.terms import inputs_of, postorder
from eqsel.ir.text.reader import normalize, read_module
from eqsel.ir.text.render import render_function
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module

FUNCTIONS = 15
INPUTS = 30


def random_terms(seed):
    roots = (Generator(1000 * seed + index).root(3) for index in range(1000))
    wanted = (
        root
        for root in roots
        if 6 <= len(terms := postorder([root])) <= 24
        and any(term.op == "select" for term in terms)
        # The x86 back end aborts on some of these, and C libraries differ on signalling NaNs.
        and not any(term.op.endswith(("canonicalize", "num")) for term in terms)
    )
    return {f"f{index}": next(wanted) for index in range(FUNCTIONS)}


def check_seed(seed, cpu):
    """Compare one module's functions before and after, and say how many eqsel changed."""
    roots = random_terms(seed)
    module = read_module("".join(render_function(name, root) for name, root in roots.items()))
    original = {function.name: function.text() for function in module.functions}
    before = Jit(module.text())
    # Without the back end's veto, more of the rewrites reach the output.
    optimize_module(module, Options(cpu=cpu, backend_check=False))
    after = Jit(normalize(module.text()))
    changed = [each.name for each in module.functions if each.text() != original[each.name]]
    random = Random(seed)
    for name in changed:
        for _ in range(INPUTS):
            given = {term: random_constant(random, term.type) for term in inputs_of([roots[name]])}
            if expected := expected_lanes(roots[name], given):
                story = (original[name], module.function(name).text(), given, expected)
                assert agrees(expected, before.run(name, given.values())), story
                assert agrees(expected, after.run(name, given.values())), story
    return len(changed)


@pytest.mark.parametrize(("seed", "cpu"), [(0, "canonical"), (1, "znver3"), (2, "kryo")])
def test_results_are_unchanged(seed, cpu):
    assert check_seed(seed, cpu) >= FUNCTIONS // 5
