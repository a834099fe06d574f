"""Prove an edit that keeps every jump and every access: match the code, and prove what differs."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from eqsel.ir.flow.values import MOVABLE_METADATA, Values, is_speculatable
from eqsel.ir.instructions import Alloca, Branch, Load, Operand, Store
from eqsel.ir.text.module import Hints, Instruction
from eqsel.ir.text.spelling import is_hold, shown
from eqsel.verify.edits.lemmas import Lemmas
from eqsel.verify.edits.terms import Edited, is_value, may_stop
from eqsel.verify.prover import Prover
from eqsel.verify.verdict import Undecided

Changes = Mapping[str, list[Instruction]]  # the blocks that differ; one that is gone is empty
_Stretch = tuple[str, int]  # a block, and how many instructions that may not return it has passed


def check_in_place(prover: Prover, source: Values, changes: Changes, hints: Hints) -> None:
    """All that has an effect must be the same, in the same order, and each value that is computed
    in another way must refine the old one. Blocks in a row count as one."""
    match = _Match(source, changes, hints)
    copies = {name: value for name, value in match.joined.items() if name in source.instructions}
    lemmas = Lemmas(prover, Edited(source, match.new, match.homes, match.rewritten, copies), hints)
    claims: list[tuple[str, str | Operand]] = [*hints.heirs.items(), *match.stored]
    claims += ((name, name) for name in match.rewritten)
    for name, operand in sorted(claims, key=lambda claim: source.position.get(claim[0], 0)):
        # The proof that a value refines the old one also shows that computing it does not trap.
        for each in lemmas.prove(name, operand):
            if match.unexcused.get(each) == match.stretches.get(name) and not hints.since:
                match.unexcused.pop(each, None)
    for name in match.unexcused:
        raise Undecided(f"{shown(match.new[name])} may be undefined where the source is not")


def _essence(instruction: Instruction) -> str:
    attachments = instruction.attachments
    kept = {kind: node for kind, node in attachments.items() if kind not in MOVABLE_METADATA}
    return instruction.with_attachments(kept).text


def _are_alike(old: Instruction, new: Instruction) -> bool:
    return old.name == new.name and (old.text == new.text or _essence(old) == _essence(new))


class _Match:
    def __init__(self, source: Values, changes: Changes, hints: Hints) -> None:
        self._source, self._changes = source, changes
        self.rewritten: set[str] = set()  # the values that both define, in different ways
        self.stored: list[tuple[str, Operand]] = []  # those whose bytes come from another operand
        self.stretches: dict[str, _Stretch] = {}  # of the source's values
        self.unexcused: dict[str, _Stretch] = {}  # the target's values that may trap
        self.joined: dict[str, str] = {}  # what stands for a label or a phi that joining removes
        self._split: dict[str, str] = {}
        rows = self._rows()
        self.new = {each.name: each for _, new in rows.values() for each in new if each.name}
        self.homes = {each.name: block for block, (_, new) in rows.items() for each in new}
        old = {each.name for old, _ in rows.values() for each in old}
        if any(
            (n in source.instructions and n not in old) or n in source.parameters for n in self.new
        ):
            raise Undecided("two values have one name")
        for block, (before, after) in rows.items():
            is_settled = not hints.since or source.dominators.dominates(hints.since, block)
            heirs = hints.heirs if is_settled else {}
            # A phi reads its operand before its block is entered.
            before = [e if hints.since and e.opcode == "phi" else e.renamed(heirs) for e in before]
            self._match(block, before, after)

    def _rows(self) -> dict[str, tuple[list[Instruction], list[Instruction]]]:
        """Each block that both have, with the blocks after it that only one has."""
        source, changes = self._source, self._changes
        added = {name for name in changes if changes[name] and name not in source.blocks}
        removed = {name for name in changes if not changes[name] and name in source.blocks}
        entries = Counter(label for new in changes.values() if new for label in new[-1].uses)
        rows = {}
        for name in [name for name in changes if changes[name] and name not in added]:
            old, new = source.blocks[name].instructions[:], changes[name][:]
            while (to := _follower(old)) in removed and len(source.cfg.predecessors[to]) == 1:
                removed.remove(to)
                self.joined[to], following = name, source.blocks[to].instructions
                self.joined |= {e.name: e.incoming()[0][0] for e in following if e.opcode == "phi"}
                old[-1:] = (each for each in following if each.opcode != "phi")
            while (to := _follower(new)) in added and entries[to] == 1:
                added.remove(to)
                self._split[to], new[-1:] = name, changes[to]
            rows[name] = old, new
        if added or removed:
            raise Undecided(f"the control flow has changed at {min(added | removed)}")
        for name, value in self.joined.items():
            for _ in self.joined:  # a bound, since dead code may hold a circle of phis
                if value not in self.joined:
                    break
                value = self.joined[name] = self.joined[value]
        return {
            name: (
                [e.renamed(self.joined) for e in old],
                [e.renamed(self._split) for e in new],
            )
            for name, (old, new) in rows.items()
        }

    def _match(self, block: str, old: Sequence[Instruction], new: Sequence[Instruction]) -> None:
        before = {each.name: each for each in old if each.name}
        self.stretches |= {each.name: stretch for each, stretch in self._numbered(block, old)}
        kept = {each.name for each in new if not is_value(self._source, each)}
        effects = deque(each for each in old if not is_value(self._source, each))
        for each, stretch in self._numbered(block, new):
            if not is_value(self._source, each):
                if not is_hold(each) or is_hold(
                    next(e for e in effects if not self._is_unseen(e, kept))
                ):
                    self._find(each, effects, kept)
                continue
            twin = before.get(each.name)
            is_same = twin and _are_alike(twin, each)
            if each.name in self._source.instructions and not is_same:
                if each.opcode == "phi" and twin and twin.opcode == "phi":
                    raise Undecided(f"{shown(each)} stands where the source has {shown(twin)}")
                if not twin and each.opcode != "phi":
                    raise Undecided(f"{shown(each)} has moved to another block")
                self.rewritten.add(each.name)
            is_no_earlier = is_same and self.stretches[each.name] <= stretch
            if not is_no_earlier and each.opcode != "phi" and not is_speculatable(each):
                self.unexcused[each.name] = stretch

    def _numbered(
        self, block: str, instructions: Sequence[Instruction]
    ) -> Iterator[tuple[Instruction, _Stretch]]:
        passed = 0
        for each in instructions:
            yield each, (block, passed)
            passed += may_stop(self._source, each)

    def _find(self, new: Instruction, effects: deque[Instruction], kept: set[str]) -> None:
        """Pass over the source's effects up to this one. Each must be one that nothing can see."""
        while effects:
            old = effects.popleft()
            if _are_alike(old, new) or self._stores_the_same_bytes(old, new):
                return
            if not self._is_unseen(old, kept):
                raise Undecided(f"{shown(new)} stands where the source has {shown(old)}")
        raise Undecided(f"{shown(new)} is new")

    def _is_unseen(self, effect: Instruction, kept: set[str]) -> bool:
        """A load or an alloca whose value the target does without, or a store to such an alloca."""
        if not isinstance(store := effect.parsed, Store):
            return isinstance(effect.parsed, Load | Alloca) and effect.name not in kept
        name = store.address[1]
        maker, source = self._source.instructions.get(name), self._source
        is_gone = maker and source.block_of[name] in self._changes and name not in self.new
        return bool(is_gone and maker and isinstance(maker.parsed, Alloca))

    def _stores_the_same_bytes(self, old: Instruction, new: Instruction) -> bool:
        before, after = old.parsed, new.parsed
        if not isinstance(before, Store) or not isinstance(after, Store):
            return False
        is_cast = before.value[0] is not after.value[0] and before.value[1][0] == "%"
        if not is_cast or not _are_alike(old, new.with_parsed(replace(after, value=before.value))):
            return False
        self.stored.append((before.value[1], after.value))
        return True


def _follower(instructions: Sequence[Instruction]) -> str:
    jump = instructions[-1].parsed
    return jump.targets[0] if isinstance(jump, Branch) and not jump.condition else ""
