"""A region's code as a tree of blocks. Each value is computed where a path first needs it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from eqsel.ir.instructions import (
    Address,
    AddressCast,
    Branch,
    Copy,
    Load,
    Operand,
    Operation,
    Parsed,
    Store,
)
from eqsel.ir.regions.forms import Exit, Odds, bound_by
from eqsel.ir.terms import Term
from eqsel.ir.text.constants import render_constant
from eqsel.ir.text.module import Block, Instruction

Scope = dict[Term, str]


class Unspellable(Exception):
    """The code uses a name before it is given, or selects what LLVM cannot."""


@dataclass
class Spelling:
    blocks: list[Block] = field(default_factory=list)
    exits: dict[tuple[str, str], list[Operand]] = field(default_factory=dict)  # by edge
    values: dict[str, Term] = field(default_factory=dict)  # that each other instruction computes
    odds: dict[str, Odds] = field(default_factory=dict)  # of each block that branches
    names: dict[str, list[str]] = field(default_factory=dict)  # those that each result stands for


class Speller:
    def __init__(self, fresh_name: Callable[[str], str], unbound: Collection[str] = ()) -> None:
        """`unbound` names are not there until the code gives them."""
        self._fresh_name, self._unbound = fresh_name, unbound
        self.spelling = Spelling()

    def spell(self, code: Term, known: Mapping[Term, str], stem: str = "region") -> str:
        block, scope = Block(self._fresh_name(stem)), dict(known)
        self.spelling.blocks.append(block)
        while code.op not in ("if", "goto"):
            self._step(code, block, scope)
            code = code.args[-1]
        if code.op == "if":
            self._branch(code, block, scope)
        else:
            self._leave(code, block, scope)
        return block.name

    def _step(self, step: Term, block: Block, scope: Scope) -> None:
        first, detail = self.operand(step.args[0], block, scope), step.detail
        parsed: Parsed
        if step.op == "load":
            parsed = Load(detail.type, first, detail.align)
        else:
            second = self.operand(step.args[1], block, scope)
            if step.op == "store":
                parsed = Store(second, first, detail.align)
            elif step.op == "copy":
                parsed = Copy(first, second, detail.size, (detail.align, detail.align))
            else:
                parsed = Operation(detail[0], detail[1], (first, second), detail[2])
        names = bound_by(step)
        name = self._fresh_name(names[0].detail.name) if names else ""
        block.instructions.append(Instruction.of(name, parsed))
        scope.update(dict.fromkeys(names, name))
        self.spelling.names[name] = [each.detail.name for each in names]

    def _branch(self, code: Term, block: Block, scope: Scope) -> None:
        condition = self.operand(code.args[0], block, scope)[1]
        targets: list[str] = []
        for arm, stem in zip(code.args[1:], ("then", "else"), strict=True):
            is_ready = arm.op == "goto" and not arm.detail.switch
            is_ready = is_ready and all(v in scope or not v.args for v in arm.args[0].args)
            if is_ready and arm.detail.targets[0] not in targets:
                targets.append(arm.detail.targets[0])
                self._hand_over(arm, block, scope)
            else:
                targets.append(self.spell(arm, scope, stem))
        block.instructions.append(Instruction.of("", Branch(tuple(targets), condition)))
        if code.detail:
            self.spelling.odds[block.name] = code.detail

    def _leave(self, code: Term, block: Block, scope: Scope) -> None:
        exit: Exit = code.detail
        rest = self._hand_over(code, block, scope)
        parsed = replace(exit.switch, value=rest[0]) if exit.switch else Branch(exit.targets)
        block.instructions.append(Instruction.of("", parsed))
        if exit.odds:
            self.spelling.odds[block.name] = exit.odds

    def _hand_over(self, code: Term, block: Block, scope: Scope) -> list[Operand]:
        operands = [self.operand(value, block, scope) for value in code.args[0].args]
        for target, size in zip(code.detail.targets, code.detail.sizes, strict=True):
            self.spelling.exits[block.name, target], operands = operands[:size], operands[size:]
        return operands

    def operand(self, term: Term, block: Block, scope: Scope) -> Operand:
        if term in scope:
            return term.type, scope[term]
        if term.op == "const":
            return term.type, render_constant(term)
        if term.op == "input" and term.detail.name not in self._unbound:
            return term.type, term.detail.name
        if not term.args or term.type.kind == "opaque":
            raise Unspellable
        operands = tuple(self.operand(arg, block, scope) for arg in term.args)
        parsed: Parsed
        if term.op == "getelementptr":
            parsed = Address(term.detail[0], operands[0], operands[1:], term.detail[1])
        elif term.op in ("ptrtoint", "inttoptr"):
            parsed = AddressCast(term.op, term.type, operands[0])
        else:
            parsed = Operation(term.op, term.type, operands, term.flags, term.detail)
        scope[term] = self._fresh_name("address" if isinstance(parsed, Address) else term.op)
        self.spelling.values[scope[term]] = term
        block.instructions.append(Instruction.of(scope[term], parsed))
        return term.type, scope[term]
