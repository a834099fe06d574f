"""The search: its NumPy arithmetic, and what it finds with no rule to help it."""

from random import Random

import numpy as np
import pytest
from random_ir import Generator, random_constant

from eqsel.ir.meaning.concrete import Concrete
from eqsel.ir.meaning.domain import Lane
from eqsel.ir.meaning.evaluate import step
from eqsel.ir.meaning.integers import division_traps
from eqsel.ir.operators import OPERATORS
from eqsel.ir.slicing import find_sites
from eqsel.ir.terms import postorder
from eqsel.ir.text.reader import read_module
from eqsel.ir.text.render import show
from eqsel.propose.synthesis.improve import improve
from eqsel.propose.synthesis.rows import ROWS
from eqsel.propose.synthesis.simulation import is_simulated
from eqsel.verify.prover import Prover


def test_rows_compute_what_plain_integers_do():
    random, exact, seen = Random(0), Concrete(), set()
    operations = [t for seed in range(400) for t in postorder([Generator(seed).root(3)])]
    for term in operations:
        # Float arithmetic may give another NaN, and a few of its operators are approximate.
        if not is_simulated(term) or term.type.lanes or term.type.kind == "float":
            continue
        rows = [
            [step(exact, random_constant(random, a.type), ()) for a in term.args] for _ in range(12)
        ]
        columns = [
            np.array([row[i][0].word for row in rows], np.uint64) for i in range(len(term.args))
        ]
        with np.errstate(all="ignore"):
            (found,) = step(ROWS, term, [[Lane(column, np.False_)] for column in columns])
        words, poison = np.broadcast_to(found.word, 12), np.broadcast_to(found.poison, 12)
        for index, row in enumerate(rows):
            if not (
                OPERATORS[term.op].traps and division_traps(exact, term, *row[0][0], row[1][0].word)
            ):
                (wanted,) = step(exact, term, row)
                assert poison[index] == wanted.poison, (term, row)
                assert wanted.poison or words[index] == wanted.word, (term, row)
                seen.add(term.op)
    assert len(seen) > 30


def search(body, parameters="i32 %x, i32 %y", result="i32"):
    module = read_module(f"define {result} @f({parameters}) {{\n{body}\nret {result} %r\n}}")
    (site,) = find_sites(module, module.functions[0])
    found = improve(site.slice, site.slice.roots, Prover())
    return [show(root) for (root,) in sorted(found, key=lambda p: len(postorder(p)))]


def test_an_arm_is_simplified_under_its_condition():
    body = """
      %c = icmp ult i32 %x, 256
      %low = and i32 %x, 1023
      %r = select i1 %c, i32 %low, i32 %y"""
    assert search(body)[0] in (
        "(select (icmp ult %0 256) %0 %1)",
        "(select (icmp ugt %0 255) %1 %0)",
    )


def test_constants_are_solved_for():
    body = """
      %a = add i32 %x, 1000
      %b = xor i32 %a, -1
      %r = sub i32 77, %b"""
    assert search(body)[0] == "(add %0 1078)"


def test_bits_that_no_root_sees_are_ignored():
    body = """
      %high = shl i32 %y, 20
      %sum = add i32 %x, %high
      %r = trunc i32 %sum to i16"""
    assert search(body, result="i16")[0] == "(trunc:i16 %1)"


def test_a_difference_on_one_rare_input_is_not_missed():
    body = """
      %mixed = mul i32 %x, 1234567
      %c = icmp eq i32 %mixed, 987654321
      %r = select i1 %c, i32 5, i32 %y"""
    assert "%1" not in search(body)


@pytest.mark.parametrize(("flag", "simplifies"), [("nuw", True), ("", False)])
def test_rows_that_are_poison_anyway_do_not_count(flag, simplifies):
    body = f"""
      %sum = add {flag} i32 %x, 9
      %r = call i32 @llvm.umax.i32(i32 %sum, i32 4)"""
    assert any(found.startswith("(add") for found in search(body)) == simplifies
