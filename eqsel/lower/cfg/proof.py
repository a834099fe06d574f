"""Prove a CFG edit from the blocks it wrote, by following each path through both versions.

An instruction whose text is unchanged is an opaque value. That is sound when every changed value
refines its old self, effects keep their order, and nothing that can trap runs more often.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from eqsel.ir.module import Block, Instruction
from eqsel.ir.operators import can_trap
from eqsel.ir.terms import FALSE, Term, apply, constant
from eqsel.ir.text.lexing import split_attachments
from eqsel.ir.types import I1, Type, int_type
from eqsel.lower.cfg.body import Body, conditional, leaf, load_parts, mobility, phi_type, phis
from eqsel.lower.cfg.editor import Edit
from eqsel.lower.cfg.to_select import with_operand
from eqsel.lower.cfg.writing import BARRIER

Refines = Callable[[Term, Term], bool]  # whether the second may replace the first

_EXIT_NUMBER = int_type(8)
_STAND_IN = int_type(64)  # for values of types that are only passed along


class _UnprovedError(Exception):
    pass


@dataclass
class _Path:
    values: dict[str, Term] = field(default_factory=dict)  # of the changed instructions
    effects: list[str] = field(default_factory=list)
    # Each instruction that can trap, with the number of effects before it.
    checked: dict[str, tuple[Instruction, int]] = field(default_factory=dict)
    exit: str = ""  # empty when an unchanged terminator decides
    passed: dict[str, Term] = field(default_factory=dict)  # to the phis outside

    def copy(self) -> _Path:
        return _Path(dict(self.values), self.effects[:], dict(self.checked))


@dataclass
class _Fork:
    condition: Term
    if_true: _Fork | _Path
    if_false: _Fork | _Path


def _paths(tree: _Fork | _Path) -> list[_Path]:
    return [tree] if isinstance(tree, _Path) else _paths(tree.if_true) + _paths(tree.if_false)


def _fold(tree: _Fork | _Path, value: Callable[[_Path], Term]) -> Term:
    if isinstance(tree, _Path):
        return value(tree)
    return apply("select", tree.condition, _fold(tree.if_true, value), _fold(tree.if_false, value))


def _misbehaves(tree: _Fork | _Path) -> Term:
    """False unless a branch is taken on undef or poison."""
    if isinstance(tree, _Path):
        return FALSE
    later = apply("select", tree.condition, _misbehaves(tree.if_true), _misbehaves(tree.if_false))
    return apply("or", apply("xor", tree.condition, tree.condition), later)


def _bare(instruction: Instruction) -> str:
    return f"{instruction.name} = {split_attachments(instruction.text)[0]}"


@dataclass
class _Walker:
    body: Body
    region: dict[str, Block]
    patches: dict[str, Block]
    unchanged: set[str]
    sees_tests: bool  # a test spelled out for a min or max may stand in for an older one

    def operand(self, type: Type, text: str, path: _Path, expand: bool = True) -> Term:
        if text in path.values:
            return path.values[text]
        if type.kind == "opaque":
            return leaf(_STAND_IN, f"%({text})")
        test = self.body.operation(text) if expand and self.sees_tests else None
        if test and test.op == "icmp":
            return test.term(tuple(self.operand(*each, path, False) for each in test.operands))
        return leaf(type, text, self.body.is_defined(type, text))

    def incoming(self, block: Block, source: str, path: _Path) -> dict[str, Term]:
        values = {}
        for phi in phis(block):
            texts = {text for text, predecessor in phi.incoming() if predecessor == source}
            if len(texts) != 1:
                raise _UnprovedError
            values[phi.name] = self.operand(phi_type(phi), texts.pop(), path)
        return values

    def walk(self, block: Block, path: _Path) -> _Fork | _Path:
        for instruction in block.instructions[len(phis(block)) : -1]:
            self.run(instruction, path)
        last = block.terminator
        if last.text.startswith("br label"):
            return self.follow(block.name, block.successors[0], path)
        if _bare(last) in self.unchanged and not any(map(self.is_inside, block.successors)):
            path.effects.append(_bare(last))
            return self.leave(block.name, block.successors, path)
        if branch := conditional(last):
            sides = (self.follow(block.name, target, path.copy()) for target in branch[1:])
            return _Fork(self.operand(I1, branch[0], path), *sides)
        raise _UnprovedError

    def is_inside(self, name: str) -> bool:
        return name in self.region and name != next(iter(self.region))

    def follow(self, source: str, target: str, path: _Path) -> _Fork | _Path:
        if not self.is_inside(target):
            return self.leave(source, [target], replace(path, exit=target))
        path.values |= self.incoming(self.region[target], source, path)
        return self.walk(self.region[target], path)

    def leave(self, source: str, targets: list[str], path: _Path) -> _Path:
        for name in targets:
            block = self.patches.get(name) or self.region.get(name) or self.body.blocks[name]
            path.passed |= self.incoming(block, source, path)
        return path

    def run(self, instruction: Instruction, path: _Path) -> None:
        kind = mobility(instruction)
        if kind == "checked":
            path.checked[instruction.name] = instruction, len(path.effects)
        elif _bare(instruction) in self.unchanged:
            if kind == "effect" and not instruction.text.startswith(BARRIER):
                path.effects.append(_bare(instruction))
        elif operation := instruction.operation:
            term = operation.term(tuple(self.operand(*each, path) for each in operation.operands))
            assert not can_trap(term)
            path.values[instruction.name] = term
        elif not instruction.text.startswith(BARRIER):
            raise _UnprovedError


def proves(body: Body, edit: Edit, refines: Refines) -> bool:
    """Whether `edit`, which has not been applied to `body` yet, refines what it replaces."""
    try:
        return all(old is new or refines(old, new) for old, new in _obligations(body, edit))
    except _UnprovedError:
        return False


def _obligations(body: Body, edit: Edit) -> Iterator[tuple[Term, Term]]:
    versions = edit.before, edit.after
    old_texts, new_texts = (
        {_bare(i) for b in blocks for i in b.instructions} for blocks in versions
    )
    adds_test = any(" = icmp " in text for text in new_texts - old_texts)
    walkers = [
        _Walker(body, {block.name: block for block in blocks}, {}, old_texts & new_texts, adds_test)
        for blocks in versions
    ]
    walkers[1].patches = {block.name: block for block in edit.successors}
    old, new = (w.walk(blocks[0], _Path()) for w, blocks in zip(walkers, versions, strict=True))
    paths = _paths(old) + _paths(new)
    if any(path.effects != paths[0].effects for path in paths):
        raise _UnprovedError

    def both(value: Callable[[_Path], Term]) -> tuple[Term, Term]:
        if len(set(map(value, paths))) == 1:
            return FALSE, FALSE
        return _fold(old, value), _fold(new, value)

    if isinstance(new, _Fork):
        yield _misbehaves(old), _misbehaves(new)
    exits = [path.exit for path in paths]
    yield both(lambda path: constant(_EXIT_NUMBER, exits.index(path.exit)))
    kept = {each.name for block in edit.after for each in block.instructions}
    for name in {name: None for path in _paths(old) for name in path.values if name in kept}:
        if not all(name in path.values for path in paths):
            raise _UnprovedError
        yield both(lambda path, name=name: path.values[name])  # type: ignore[misc]
    for name, type in {name: t.type for path in paths for name, t in path.passed.items()}.items():
        absent = constant(type, 0)
        yield both(lambda path, n=name, a=absent: path.passed.get(n, a))  # type: ignore[misc]
    for path in _paths(new):
        for name in path.checked:
            yield from _runs_safely(walkers[1], old, name, path)


def _runs_safely(
    walker: _Walker, old: _Fork | _Path, name: str, path: _Path
) -> Iterator[tuple[Term, Term]]:
    """A load or divide ran on every old path too, or gets a harmless operand on the others."""
    instruction, position = path.checked[name]
    runs = [each.checked[name] for each in _paths(old) if name in each.checked]
    if not runs or any(earlier != position for _, earlier in runs):
        raise _UnprovedError
    original = runs[0][0]
    if len(runs) == len(_paths(old)) and _bare(original) == _bare(instruction):
        return
    guarded, operation = walker.body.harmless_operand(original), instruction.operation
    used = operation.operands[1][1] if operation else load_parts(instruction)[1]
    if not guarded or with_operand(original, used).text != instruction.text:
        raise _UnprovedError
    type, operand, harmless = guarded
    yield (
        _fold(old, lambda p: walker.operand(type, operand if name in p.checked else harmless, p)),
        walker.operand(type, used, path),
    )
