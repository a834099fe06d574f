"""Find a region's forms, time each where it would stand, and write one once it is proved."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from eqsel.backend import timer
from eqsel.egraph.conversions import Conversion
from eqsel.egraph.regions import RegionProblem
from eqsel.extract.regions import extract_forms
from eqsel.ir.flow.frame import slot_limits
from eqsel.ir.instructions import Alloca, Store
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.regions.forms import POINTER, SLOT, select, walk
from eqsel.ir.regions.region import Region
from eqsel.ir.regions.spelling import Speller, Spelling, Unspellable
from eqsel.ir.terms import Term, postorder, transform, variable
from eqsel.ir.text.constants import leaf
from eqsel.ir.text.module import Function, Instruction
from eqsel.ir.types import int_type
from eqsel.lower.cfg.editor import Editor
from eqsel.lower.cfg.splice import annotate, splice
from eqsel.propose.rare_exits import with_rare_exits_kept
from eqsel.rewrite.minnum import selects_become_minnum
from eqsel.rewrite.regions.evidence import Source
from eqsel.rewrite.regions.lowering import Lowering
from eqsel.rewrite.regions.timing import Scope, Timer
from eqsel.rewrite.regions.unfolding import Unfolding, unfold, unrotate

if TYPE_CHECKING:
    from eqsel.rewrite.tools import Tools
    from eqsel.verify.edits.matching import Changes
    from eqsel.verify.edits.proof import Proof
    from eqsel.verify.edits.regions import StandIns
    from eqsel.verify.verdict import Verdict

_MOST_GROWTH = 2  # times the region's steps and branches: paths that shared a block each get a copy


class Candidate(NamedTuple):
    region: Region
    form: Term  # as extracted
    code: Term  # as it would be written
    lowering: Lowering
    readable: frozenset[Term]
    repair: Callable[[], Candidate | None] | None = None  # if it is not yet right for poison

    @property
    def branches(self) -> int:
        return sum(each.op == "if" for each in walk(self.code))

    @property
    def is_straight(self) -> bool:
        return not any(
            e.op == "if" or (e.op == "goto" and e.detail.switch) for e in walk(self.code)
        )

    @property
    def keeps_every_branch(self) -> bool:
        return _tests(self.form) == _tests(self.region.code)


def _tests(code: Term) -> list[Term]:
    return [each.args[0] for each in walk(code) if each.op == "if"]


class Candidates:
    def __init__(
        self,
        original: Function,
        editor: Editor,
        timer: Timer,
        conversions: Sequence[Conversion],
        tools: Callable[[], Tools],
    ) -> None:
        self._original, self._editor, self._timer, self._tools = original, editor, timer, tools
        self._proved = 0  # the editor's mark, up to which its edits are proved
        self.limits = limits = slot_limits(editor.module, editor.function)
        self.conversions = [c for c in conversions if not (c.uses_slot and limits.forbidden_by)]
        self.penalty = 1.5 * timer.prices.model.mispredict_penalty / timer.prices.simple
        fresh = editor.function.fresh_name
        self._slots = [variable(fresh(f"slot.{use}"), POINTER) for use in ("read", "write")]
        self._lowered: list[Lowering] = []
        self.withheld = ""  # what kept a slot from the last region's forms

    @cached_property
    def proof(self) -> Proof:
        from eqsel.verify.edits.proof import Proof

        return Proof(self._tools().prover, self._editor.module, self._original)

    def of(self, region: Region) -> Iterator[Candidate]:
        earlier = self._editor.blocks[region.outline.head].instructions[:-1]
        readable = frozenset(
            address
            for address, loads in region.pointers.items()
            if all(self._timer.addresses.is_readable(*load, earlier) for load in loads)
        )
        self.withheld = self.limits.forbidden_by if region.aligns else ""
        most = _MOST_GROWTH * len(set(walk(region.code))) + 2
        seen = set()
        name = self._editor.function.name
        problem = RegionProblem(name, region, self.conversions, readable, self.penalty)
        forms = extract_forms(self._tools().saturate_region(problem), region, self.penalty)
        for form in (*forms, *self._with_rare_exits(region, readable)):
            ends = (end for each in walk(form) if each.op == "copy" for end in each.args[:2])
            if not self.limits.takes_copies and SLOT in postorder(ends):
                self.withheld = "sspstrong"
                continue
            lowering = Lowering(region, self._slots[0], self._slots[1], self.limits.align)
            code = self._without_minnum(lowering.lower(form, {}))
            if code not in seen and sum(1 for _ in walk(code)) <= most:
                seen.add(code)
                yield Candidate(region, form, code, lowering, readable)

    def _with_rare_exits(self, region: Region, readable: frozenset[Term]) -> list[Term]:
        """Only for a region of several blocks, where the conversions may use slots too."""
        is_wanted = region.outline.blocks and "rare-exits" in self._tools().rulebook.mechanisms
        if not is_wanted or not any(each.uses_slot for each in self.conversions):
            return []
        graph = with_rare_exits_kept(region, readable)
        return extract_forms(graph, region, self.penalty) if graph else []

    def _without_minnum(self, code: Term) -> Term:
        """Some back ends make a `minnum` of `x < 1 ? x : 1`, which minds a signalling NaN. They
        make none of a select of integers."""

        def as_integers(term: Term) -> Term:
            if term.op != "select" or term.type.kind != "float" or not self._is_bounded(term):
                return term
            bits = int_type(term.type.bits, term.type.lanes)
            arms = (fold(Term("bitcast", bits, (arm,))) for arm in term.args[1:])
            return Term("bitcast", term.type, (select(term.args[0], *arms),))

        fuses = selects_become_minnum(self._editor.module.triple, self._timer.prices.model.triple)
        return transform([code], as_integers)[0] if fuses else code

    def _is_bounded(self, choice: Term) -> bool:
        """Whether one arm is a constant that its condition compares with, but for its sign."""
        test = choice.args[0].args[0] if choice.args[0].op == "freeze" else choice.args[0]
        if maker := test.op == "input" and self._editor.operation(test.detail.name):
            test = maker.term(tuple(map(leaf, maker.operands)))

        def sizes(terms: Iterable[Term]) -> set[object]:
            lanes = (lane for each in terms if each.op == "const" for lane in each.detail)
            return {lane & ~choice.type.sign_bit for lane in lanes if isinstance(lane, int)}

        return test.op == "fcmp" and not sizes(test.args).isdisjoint(sizes(choice.args[1:]))

    def simplified(self, candidate: Candidate) -> Iterator[Candidate]:
        """With its values put through the rules for expressions. Those hold for defined inputs, so
        each is repaired as a slice's forms are, if it comes to lead."""
        from eqsel.rewrite.regions.values import simplified

        def repaired(repair: Callable[[], Term | None]) -> Candidate | None:
            return (
                candidate._replace(code=self._without_minnum(code)) if (code := repair()) else None
            )

        for code, repair in simplified(candidate.code, self._timer.prices.model, self._tools()):
            rough = candidate._replace(code=self._without_minnum(code))
            yield rough._replace(repair=partial(repaired, repair))

    def time(self, candidate: Candidate, scope: Scope, source: Source) -> timer.Cycles:
        """Infinite for a form that cannot be written."""
        mark = self._editor.mark()
        if not (blocks := self.place(candidate, source)):
            return timer.Cycles(inf)
        turn = self._timer.time(scope.including(blocks)).turn
        self._editor.undo(mark)
        return turn

    def place(self, candidate: Candidate, source: Source) -> list[str]:
        """Put it in the function unproved, only to be timed and undone. Returns its blocks."""
        if not (spelling := self._spell(candidate)):
            return []
        self._splice(candidate.region, spelling, source)
        return [block.name for block in spelling.blocks]

    def write(self, candidate: Candidate, source: Source) -> set[str] | None:
        """The names that it made, or None if it was not proved."""
        if not (spelling := self._spell(candidate)):
            return None
        annotate(
            self._editor, candidate.region, spelling, source in (Source.WEIGHTS, Source.PROFILE)
        )
        editor, head = self._editor, candidate.region.outline.head
        moved, mark = editor.changes_since(self._proved), editor.mark()
        stand_ins = self._splice(candidate.region, spelling, source)
        slots = {slot.detail.name: use for slot, use in candidate.lowering.slots.items()}
        changes = editor.changes_since(mark)
        if not self.proof.replace_region(moved, head, changes, stand_ins, slots).proved:
            editor.undo(mark)
            return None
        self._proved = editor.mark()
        heirs, computed = editor.heirs, candidate.region.computed
        heirs.update((old[0], new) for new, old in spelling.names.items() if old)
        heirs.update((computed[t], new) for new, t in spelling.values.items() if t in computed)
        self._lowered.append(candidate.lowering)
        made = {each.name for block in spelling.blocks for each in block.instructions if each.name}
        return made | {block.name for block in spelling.blocks}

    def with_copies(self, unfolding: Unfolding, attempt: Callable[[], bool]) -> bool:
        """Make the attempt on the unfolded function. The copies stay only if it succeeds."""
        mark, origins = self._editor.mark(), unfold(self._editor, self._timer.evidence, unfolding)
        return self._on_trial(mark, partial(self.proof.copy_blocks, origins=origins), attempt)

    def with_one_test(self, guard: str, latch: str, attempt: Callable[[str], bool]) -> bool:
        """The same for a loop whose rotation is undone. The attempt gets its new header."""
        editor, mark = self._editor, self._editor.mark()
        header = unrotate(editor, self._timer.evidence, guard, latch)
        prove = partial(self.proof.share_branch, shared=header)
        return self._on_trial(mark, prove, partial(attempt, header))

    def _on_trial(
        self, mark: int, prove: Callable[[Changes], Verdict], attempt: Callable[[], bool]
    ) -> bool:
        editor, proved = self._editor, self._proved
        if prove(editor.changes_since(proved)).proved:
            self._proved, loops = editor.mark(), editor.set_loops()
            if attempt():
                return True
            self._proved = proved
            self.proof.take_back()
            editor.set_loops(loops)
        editor.undo(mark)
        return False

    def prologue(self) -> list[Instruction]:
        """The slots that the written forms use."""
        allocas, stores = [], []
        for slot in self._slots:
            if uses := [each.slots[slot] for each in self._lowered if slot in each.slots]:
                size, align = map(max, zip(*uses, strict=True))
                type, name = int_type(8 * size), slot.detail.name
                allocas.append(Instruction.of(name, Alloca(type, align)))
                # What the stack happens to hold might be a denormal, on which arithmetic is slow.
                if slot is self._slots[0] and any(each.reads_floats for each in self._lowered):
                    stores.append(Instruction.of("", Store((type, "0"), (POINTER, name), align)))
        return allocas + stores

    def _spell(self, candidate: Candidate) -> Spelling | None:
        speller = Speller(self._editor.function.fresh_name, candidate.region.names)
        try:
            speller.spell(candidate.code, {})
        except Unspellable:
            return None
        speller.spelling.blocks[0].instructions[:0] = candidate.region.markers
        return speller.spelling

    def _splice(self, region: Region, spelling: Spelling, source: Source) -> StandIns:
        stand_ins = splice(self._editor, region, spelling)
        for block, odds in spelling.odds.items():
            self._timer.evidence.learn(block, odds, source)
        misses = self._timer.evidence.misses
        for name, old in spelling.names.items():
            misses[name] = max((misses.get(each, 0) for each in old), default=0)
        return stand_ins
