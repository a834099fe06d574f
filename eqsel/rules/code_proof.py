"""Prove a conversion: write both sides as blocks, and compare their traces.

A variable that stands for code becomes an exit of its own, which takes every name given above it.
"""

from __future__ import annotations

from itertools import count

from eqsel.ir.regions.forms import CODE, POINTER, Access, Exit, goto, select, values_of
from eqsel.ir.regions.spelling import Speller, Unspellable
from eqsel.ir.terms import FALSE, TRUE, Term, constant, negation, variable
from eqsel.ir.text.module import Module
from eqsel.ir.types import I1, int_type
from eqsel.rules.code import ARITHMETIC
from eqsel.rules.pattern import Node, Rule
from eqsel.verify.prover import Prover
from eqsel.verify.traces.code import Fragment
from eqsel.verify.traces.search import prove_region
from eqsel.verify.verdict import Verdict

WIDTH = 8
_WORD, _SIZE, SLOT = int_type(WIDTH), WIDTH // 8, "%the.slot"
_TYPES = {"condition": I1, "pointer": POINTER}
_LITERALS = {"true": TRUE, "false": FALSE, "slot": variable(SLOT, POINTER)}


def prove_conversion(rule: Rule, prover: Prover) -> Verdict:
    """With each of the four divides, if it has one."""
    divides = any(node.name == "divide" for node in rule.left.walk())
    defined, readable = (
        {f"%{guard.args[0].name}" for guard in rule.guards if guard.name == name}
        for name in ("defined", "readable")
    )
    for divide in ("udiv", "sdiv", "urem", "srem")[: 4 if divides else 1]:
        try:
            source, target = fragments(rule, divide)
        except Unspellable:
            return Verdict("refuted", reason="the right side does not give a name that code uses")
        verdict = prove_region(
            prover,
            Module(""),
            source,
            target,
            slots={SLOT: (_SIZE, _SIZE)},
            is_readable=lambda pointer, *_: pointer in readable,
            outer=lambda _: None,
            is_defined=defined.__contains__,
        )
        if not verdict.proved:
            break
    return verdict


def fragments(rule: Rule, divide: str) -> list[Fragment]:
    """Both sides as blocks, with this operator for `divide`."""
    names = _names_above(rule.left, [])
    return [_fragment(side, names, divide) for side in (rule.left, rule.right)]


def _names_above(node: Node, given: list[str]) -> dict[str, list[str]]:
    """For each variable that stands for code, the names that are given wherever it occurs."""
    if node.kind == "variable":
        return {node.name: given} if node.pinned == "code" else {}
    if node.name in ("load", "divide"):
        given = given + [each.name for each in node.args[-2].walk() if each.kind == "variable"]
    found: dict[str, list[str]] = {}
    for arg in node.args:
        for code, names in _names_above(arg, given).items():
            found[code] = [name for name in names if name in found.get(code, names)]
    return found


def _fragment(side: Node, names: dict[str, list[str]], divide: str) -> Fragment:
    def term(node: Node) -> Term:
        if node.kind == "literal":
            return _LITERALS.get(node.name) or constant(_WORD, int(node.name))
        if node.kind == "variable" and node.pinned == "code":
            handed = [variable(f"%{name}", _WORD) for name in names[node.name]]
            return goto(Exit((f"%{node.name}",), (len(handed),)), values_of(handed))
        if node.kind == "variable":
            return variable(f"%{node.name}", _TYPES.get(node.pinned, _WORD))
        if node.name == "goto":
            exit = Exit((f"%{node.args[0].name}",), (1,))
            return goto(exit, values_of([term(node.args[1])]))
        args = tuple(map(term, node.args))
        if node.name in ("select", "not"):
            return select(*args) if node.name == "select" else negation(args[0])
        if node.detail:
            return Term("icmp", I1, args, 0, node.detail.head)
        if node.name in ("both", "if", *ARITHMETIC):
            return Term(node.name, _WORD if node.name.endswith("ext") else args[-1].type, args)
        access = Access(None if node.name == "copy" else _WORD, _SIZE, _SIZE)
        return Term(
            node.name, CODE, args, 0, (divide, _WORD, 0) if node.name == "divide" else access
        )

    numbers = count()
    unbound = {f"%{name}" for given in names.values() for name in given}
    speller = Speller(lambda _: f"%new.{next(numbers)}", unbound)
    speller.spell(term(side), {})
    return Fragment(speller.spelling.blocks, speller.spelling.exits)
