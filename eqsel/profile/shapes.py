"""What the code around each condition is like, so that a profile alone can say what is to gain."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from eqsel.ir.flow.loops import Loop
from eqsel.ir.flow.values import Values
from eqsel.ir.text.module import Instruction
from eqsel.profile.counts import AFTER_COPYING, STAYS, Shape, Tested

# In simple instructions. The back end folds the free ones into others.
_FREE = ("phi", "getelementptr", "bitcast", "zext", "trunc", "freeze", "alloca", "icmp")
_WORK = {**dict.fromkeys(_FREE, 0), **dict.fromkeys(("udiv", "sdiv", "urem", "srem", "fdiv"), 20)}
_CALL = 8
_NO_CODE = ("@llvm.lifetime.", "@llvm.assume(", "@llvm.experimental.noalias.", "@llvm.dbg.")
_LONGEST_ARMS, _MOST_ARM_BLOCKS, _MOST_OPERANDS = 48, 8, 32


def _is_call(instruction: Instruction) -> bool:
    return instruction.opcode in ("call", "invoke", "callbr") and "@llvm." not in instruction.text


def _work_of(instruction: Instruction) -> int:
    if instruction.opcode == "call" and any(name in instruction.text for name in _NO_CODE):
        return 0
    return _CALL if _is_call(instruction) else _WORK.get(instruction.opcode, 1)


class Shapes:
    """It looks at text and at the graph alone, since a training build asks of every condition."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._own_work = cache(lambda name: sum(map(_work_of, values.blocks[name].instructions)))

    def work_from(self, block: str) -> int:
        """Up to and including the next jump that is counted."""
        seen: set[str] = set()
        while block not in seen:
            seen.add(block)
            last, targets = (
                self._values.blocks[block].terminator,
                self._values.blocks[block].successors,
            )
            if last.opcode == "invoke" or (last.opcode == "br" and len(targets) == 1):
                block = targets[0]
        return sum(map(self._own_work, seen))

    def of(self, choice: Instruction) -> Shape:
        block = self._values.block_at[choice]
        loop = self._values.loops.loop_of(block)
        tested = self._tested(choice.uses[:1], loop) if loop else Tested.STATE
        if choice is not self._values.blocks[block].terminator:
            return Shape(0 if loop else STAYS, tested, ())
        targets = self._values.blocks[block].successors
        arms = self._arms(block, loop)
        arms = AFTER_COPYING if arms == STAYS and self._may_unfold(block, loop) else arms
        return Shape(arms, tested, tuple(map(self.work_from, targets)))

    def _arms(self, head: str, loop: Loop | None) -> int:
        """The work in the blocks that could run unconditionally, if their paths then meet."""
        cfg, inside, work = self._values.cfg, {head}, 0
        while len(inside) <= _MOST_ARM_BLOCKS and work <= _LONGEST_ARMS:
            edges = [(each, to) for each in inside for to in cfg.successors.get(each, ())]
            targets = sorted({to for _, to in edges if to not in inside or to == head})
            if len(targets) == 1:
                return work
            arms = [to for to in targets if to != head and self._is_arm(to, inside, loop)]
            if not arms:
                break
            inside.add(arm := min(arms, key=self._own_work))
            work += self._own_work(arm) - 1
        return STAYS

    def _may_unfold(self, head: str, loop: Loop | None) -> bool:
        """Whether it ends a short inner loop, or has an arm with a further test in it."""
        values, targets = self._values, self._values.cfg.successors.get(head, ())
        if not loop:
            return False
        if all(to in loop for to in targets):
            arms = [to for to in targets if len(values.cfg.predecessors[to]) == 1]
            tests = [to for to in arms if len(values.cfg.successors[to]) == 2]
            return len(arms) == len(tests) == 1 and self._is_arm(arms[0], {head}, loop)
        if not loop.parent or loop.children or len(loop.parent.blocks) > _MOST_ARM_BLOCKS:
            return False
        code = (each for name in loop.parent.blocks for each in values.blocks[name].instructions)
        return not any(map(_is_call, code))

    def _is_arm(self, name: str, inside: set[str], loop: Loop | None) -> bool:
        values = self._values
        return (
            inside.issuperset(values.cfg.predecessors[name])
            and values.loops.loop_of(name) is loop
            and values.blocks[name].terminator.opcode in ("br", "switch")
            and not any(map(_is_call, values.blocks[name].instructions))
        )

    def _tested(self, names: list[str], loop: Loop) -> Tested:
        found = Tested.COUNT
        for count, each in enumerate(self._inputs(names, loop)):
            is_state = each.opcode == "phi" and not self._is_counter(each, loop)
            if count > _MOST_OPERANDS or is_state or _is_call(each):
                return Tested.STATE
            found = Tested.DATA if each.opcode == "load" else found
        return found

    def _inputs(self, names: list[str], loop: Loop) -> Iterator[Instruction]:
        """What the loop computes them from in one turn."""
        seen = set(names)
        for name in names:
            if self._values.block_of.get(name, "") in loop:
                yield (each := self._values.instructions[name])
                new = [use for use in each.uses if use not in seen and each.opcode != "phi"]
                seen.update(new)
                names += new

    def _is_counter(self, phi: Instruction, loop: Loop) -> bool:
        """Whether each turn adds to it a step that the loop does not compute."""

        def is_step(value: str) -> bool:
            step = self._values.instructions.get(value)
            own = [use for use in (step.uses if step else ()) if block_of.get(use, "") in loop]
            return bool(step and step.opcode in ("add", "getelementptr") and own == [phi.name])

        block_of = self._values.block_of
        return all(is_step(value) for value, source in phi.incoming() if source in loop)
