"""Follow a function through its edits, and prove that each state refines the one before.

The proof keeps a copy of its own, and reads nothing but instructions. Whoever made an edit may
say where to look, but a wrong hint can only make the proof fail.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from eqsel.ir.flow.addresses import Addresses
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Alloca, Store
from eqsel.ir.text.module import Block, Function, Hints, Instruction, Module
from eqsel.verify.edits.copies import check_copies, check_shared_branch
from eqsel.verify.edits.matching import Changes, check_in_place
from eqsel.verify.edits.regions import Slots, StandIns, check_region
from eqsel.verify.prover import Prover
from eqsel.verify.verdict import PROVED, Undecided, Verdict


def prove_edits(prover: Prover, module: Module, old: Function, new: Function) -> Verdict:
    """`new` has the control flow of `old`. Each copy that was made on the way is one step."""
    steps = [new]
    while (parent := steps[-1].parent) and parent is not old:
        steps.append(parent)
    proof = Proof(prover, module, old)
    verdicts = (proof.reach(step, step.hints) for step in reversed(steps))
    return next((verdict for verdict in verdicts if not verdict.proved), PROVED)


class Proof:
    def __init__(self, prover: Prover, module: Module, function: Function) -> None:
        self._prover, self._module, self._function = prover, module, function
        self._slots: dict[str, tuple[int, int]] = {}  # that are in use, and not yet allocated
        self._state: Values | None = None  # once a region is edited, this is ahead of `_function`
        self._unfolded: list[Changes] = []  # what undoes each, since a region was last replaced

    def _edited(self) -> Values:
        if not self._state:
            self._state = Values(self._module, self._function.copy())
            self._addresses = Addresses(self._module, self._function, self._state.instructions.get)
        return self._state

    def copy_blocks(self, changes: Changes, origins: Mapping[str, str]) -> Verdict:
        """An edit that only copies blocks, and may so make other loops of the same cycles."""
        return self._unfold(check_copies, changes, origins)

    def share_branch(self, changes: Changes, shared: str) -> Verdict:
        """An edit that only moves branches with the same targets into the new block `shared`."""
        return self._unfold(check_shared_branch, changes, shared)

    def _unfold(self, check: Callable[..., None], changes: Changes, hint: object) -> Verdict:
        state = self._edited()
        if (verdict := _settled(check, state, changes, hint)).proved:
            self._unfolded.append(state.replace_blocks(changes))
        return verdict

    def take_back(self) -> None:
        """Undo the last `copy_blocks` or `share_branch`. No other edit may have followed it."""
        self._edited().replace_blocks(self._unfolded.pop())

    def replace_region(
        self, moved: Changes, head: str, changes: Changes, stand_ins: StandIns, slots: Slots
    ) -> Verdict:
        """Two edits, which both count or neither does: `moved` only reorders and splits blocks,
        and `changes` replaces those under `head`. The work is in step with what they touch."""
        state = self._edited()
        if not (verdict := _settled(check_in_place, self._prover, state, moved, Hints())).proved:
            return verdict
        earlier = state.replace_blocks(moved)
        claim = state, self._addresses, head, changes, stand_ins, slots
        verdict = _settled(check_region, self._prover, *claim)
        state.replace_blocks(changes if verdict.proved else earlier)
        self._unfolded = [] if verdict.proved else self._unfolded
        for name, use in slots.items() if verdict.proved else ():
            size, align = map(max, use, self._slots.get(name, use))
            self._slots[name] = size, align
        return verdict

    def reach(self, function: Function, hints: Hints) -> Verdict:
        """One edit, which may join blocks and change values but moves no jump and no access."""
        source = self._function
        if function.header != source.header:
            return Verdict("undecided", "the function's header has changed")
        if self._state:
            source, blocks = source.copy(), dict(self._state.blocks)
            source.blocks = [blocks.pop(self._state.cfg.entry), *blocks.values()]
        verdict = _settled(self._compare, Values(self._module, source), function, hints)
        if verdict.proved:
            self._function, self._state, self._slots = function.copy(), None, {}
            self._unfolded = []
        return verdict

    def _compare(self, source: Values, function: Function, hints: Hints) -> None:
        entry, *rest = _under_old_names(function, hints.renamed)
        if entry.name != source.cfg.entry:
            raise Undecided("the entry block is another")
        start = [each for each in entry.instructions if not self._prepares_a_slot(each)]
        blocks = {entry.name: start} | {block.name: block.instructions for block in rest}
        changes = {
            name: blocks.get(name, [])
            for name in [*source.cfg.order, *(blocks.keys() - source.blocks.keys())]
            if name not in source.blocks or blocks.get(name) != source.blocks[name].instructions
        }
        check_in_place(self._prover, source, changes, hints)

    def _prepares_a_slot(self, instruction: Instruction) -> bool:
        """No proof so far has relied on what a slot holds, only on its size and alignment."""
        if not self._slots:
            return False
        layout = self._addresses.layout
        match instruction.parsed:
            case Alloca(element, align, None) if instruction.name in self._slots:
                size, least = self._slots[instruction.name]
                return (layout.store_size(element) or 0) >= size and align >= least
            case Store((type, "0"), (_, slot), align) if slot in self._slots:
                size, most = self._slots[slot]
                return (layout.store_size(type) or size + 1) <= size and align <= most
        return False


def _under_old_names(function: Function, old_names: Mapping[str, str]) -> Sequence[Block]:
    if not old_names:
        return function.blocks
    names = [old_names.get(each.name, each.name) for each in function.instructions() if each.name]
    labels = {each.name for each in function.parameters} | {each.name for each in function.blocks}
    if len({*names}) < len(names) or not labels.isdisjoint([*names, *old_names]):
        raise Undecided("two values have one name")

    def named(instruction: Instruction) -> Instruction:
        old = old_names.get(instruction.name)
        return (instruction.with_name(old) if old else instruction).renamed(old_names)

    return [Block(block.name, list(map(named, block.instructions))) for block in function.blocks]


def _settled(check: Callable[..., None], *arguments: object) -> Verdict:
    try:
        check(*arguments)
    except Undecided as limit:
        return Verdict("undecided", str(limit))
    except RecursionError:
        return Verdict("undecided", "a value is computed by too long a chain")
    return PROVED
