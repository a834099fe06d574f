"""Cut a function into slices: small DAGs of pure instructions around its choices.

A slice's roots are in one block. Its other members may come from earlier blocks of the same loop,
if nothing else uses them. Around the members it sees a few *staying* instructions, which cost
nothing to use because they are computed anyway.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from eqsel.ir import flags as F
from eqsel.ir.facts import Condition, Facts
from eqsel.ir.flow.values import Values
from eqsel.ir.flow.views import SliceValues
from eqsel.ir.instructions import Effects, Operand, Operation, assumed_by, effects_of
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.operators import can_trap
from eqsel.ir.slices import (
    CHOOSING_OPCODES,
    Site,
    Slice,
    is_choice,
    is_plain_store_of,
    without_flags,
)
from eqsel.ir.terms import Term, constant, postorder, variable
from eqsel.ir.text.constants import leaf, parse_constant, parse_constant_cast
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.ir.text.scan import instruction_count, may_have_choices
from eqsel.ir.types import parse_type

MOST_MEMBERS, _MOST_HOT_MEMBERS = 32, 12
# In a function up to this size every modelled instruction belongs to a slice.
SMALL_FUNCTION = 80
SHORT_LOOP = 40  # instructions
_USER_DEPTH, _OPERAND_DEPTH, _STAYING_DEPTH = 2, 4, 2
_MOST_FACTS = 4
_NULL = constant(parse_type("ptr"), 0)
_DIVIDES = {"udiv", "sdiv", "urem", "srem", "fdiv"}


class Scope(Enum):
    ALL = auto()
    CHOICES = auto()  # only the slices in sight of a choice
    LOOPS = auto()  # and of those, only the ones in short loops, or in a loop beside a divide


@dataclass(eq=False)
class _Region:
    block: str
    members: list[str] = field(default_factory=list)
    roots: set[str] = field(default_factory=set)


def may_have_slices(function: Function) -> bool:
    return may_have_choices(function) or instruction_count(function) <= SMALL_FUNCTION


def find_sites(module: Module, function: Function, scope: Scope = Scope.ALL) -> list[Site]:
    values = SliceValues(module, function)
    # Addresses join slices into larger ones, in which a short exploration finds less.
    values.models_pointers = scope is Scope.ALL or values.size <= SMALL_FUNCTION
    facts = Facts(values)
    blocks = set(_busiest_blocks(values)) if scope is Scope.LOOPS else values.cfg.order
    choices = {
        each.name
        for block in blocks
        for each in values.blocks[block].instructions
        if _is_choice(values, each) and each.name in values.users
    }
    if scope is not Scope.ALL and not choices:
        return []
    members = near = _near(values, choices)
    if values.size <= SMALL_FUNCTION:
        members = set(filter(values.is_live, values.instructions))
    regions = _regions(values, facts, members)
    if scope is not Scope.ALL:
        regions = [region for region in regions if not near.isdisjoint(region.members)]
    return [_SiteBuilder(values, facts, region).build() for region in regions]


def sites_in(
    module: Module, function: Function, blocks: Collection[str], shares: bool
) -> list[Site]:
    """Slices that cover every modelled instruction of these blocks. See `_regions`."""
    values = SliceValues(module, function)
    facts = Facts(values)
    names = (each.name for block in blocks for each in values.blocks[block].instructions)
    regions = _regions(values, facts, set(filter(values.is_live, names)), shares)
    return [_SiteBuilder(values, facts, region).build() for region in regions]


def later_views(module: Module, function: Function) -> Iterator[tuple[Site, list[str]]]:
    """Each choice as a later block sees it after a branch, with the blocks that one dominates."""
    values = SliceValues(module, function)
    facts = Facts(values)
    for name in (name for name, each in values.instructions.items() if _is_choice(values, each)):
        users = {values.home(user) for user in values.users.get(name, ())}
        for block in (block for block in values.cfg.order if block in users):
            conditions = facts.on_entry(block)
            if block != values.block_of[name] and conditions:
                region = _Region(values.block_of[name], [name], {name})
                site = _SiteBuilder(values, facts, region).build(conditions)
                if site.slice.facts:
                    yield (
                        site,
                        [b for b in values.cfg.order if values.dominators.dominates(block, b)],
                    )


def _busiest_blocks(values: Values) -> Iterator[str]:
    """Those of short loops, and those of any loop in which a divide might be saved."""
    for loop in values.loops.loops:
        blocks = [values.blocks[name] for name in loop.blocks]
        is_short = sum(len(block.instructions) for block in blocks) <= SHORT_LOOP
        for block in blocks:
            if is_short or any(each.opcode in _DIVIDES for each in block.instructions):
                yield block.name


def _is_choice(values: Values, instruction: Instruction) -> bool:
    operation = instruction.opcode in CHOOSING_OPCODES and values.operation(instruction.name)
    return bool(operation and is_choice(operation.term(tuple(map(leaf, operation.operands)))))


def _near(values: Values, choices: set[str]) -> set[str]:
    is_live = values.is_live
    near, frontier = set(choices), choices
    for _ in range(_USER_DEPTH):
        users = (user.name for name in frontier for user in values.users[name])
        frontier = set(filter(is_live, users)) - near
        near |= frontier
    frontier = choices
    for _ in range(_OPERAND_DEPTH):
        frontier = {
            used for name in frontier for used in values.instructions[name].uses if is_live(used)
        }
        near |= frontier
    return near


def _regions(values: Values, facts: Facts, near: set[str], shares: bool = True) -> list[_Region]:
    """Going backwards, join each instruction to its users while the result stays small.

    Unless it `shares`, an instruction with users in several regions starts one of its own.
    """
    region_of: dict[str, _Region] = {}
    stating: set[str] = set()  # what is computed for the sake of an assume
    for name in sorted(near, key=values.position.__getitem__, reverse=True):
        block, users = values.block_of[name], values.users[name]
        if facts.has_assumes and any(assumed_by(user.parsed) for user in users):
            stating.add(name)
            continue  # it states a fact, which must not simplify itself away
        joined = list(dict.fromkeys(region_of.get(user.name) for user in users))
        homes = {region.block if region else None for region in joined}
        home = next(iter(homes))
        is_inner = len(homes) == 1 and home is not None and values.same_loop(block, home)
        regions = [r for r in joined if r and (is_inner or r.block == block)]
        is_full = sum(len(region.members) for region in regions) >= (
            MOST_MEMBERS if shares else _MOST_HOT_MEMBERS
        )
        is_apart = not shares and (len(joined) > 1 or not is_inner)
        if stating and (feeds := [user.name in stating for user in users]) and any(feeds):
            # A slice that began before the assume would not know its fact.
            stating.add(name)
            is_apart = is_apart or not all(feeds)
        if is_full or is_apart or (not is_inner and values.is_annotated(name)):
            regions, is_inner = [], False
        region = regions[0] if regions else _Region(block)
        for other in regions[1:]:
            region.members += other.members
            region.roots |= other.roots
            region_of.update(dict.fromkeys(other.members, region))
        region.members.append(name)
        region_of[name] = region
        if not is_inner:
            region.roots.add(name)
    found = list(dict.fromkeys(region_of.values()))
    return sorted(found, key=lambda region: min(map(values.position.__getitem__, region.roots)))


class _SiteBuilder:
    def __init__(self, values: Values, facts: Facts, region: _Region) -> None:
        self.values, self.facts, self.region = values, facts, region
        self.members = sorted(region.members, key=values.position.__getitem__)
        self.known: dict[Operand, Term] = {}
        self.terms: dict[str, Term] = {}
        self.operands: dict[Term, str] = {}
        self.staying: list[Term] = []

    def build(self, conditions: list[Condition] | None = None) -> Site:
        values, region = self.values, self.region
        for name in self.members:
            operation = values.operation(name)
            assert operation
            self._define(name, operation, _STAYING_DEPTH)
        roots = tuple(name for name in self.members if name in region.roots)
        before = self._facts(roots[0], conditions or self.facts.before(roots[0]))
        facts = tuple(dict.fromkeys([*before, *self.facts.after(roots[0], self.terms)]))
        # A call-site promise can make poison that its term does not show.
        promising = {self.terms[name] for name in self.members if values.is_annotated(name)}
        reusable = {
            name: term
            for name, term in self.terms.items()
            if not promising or promising.isdisjoint(postorder([term]))
        }
        stored = all(is_plain_store_of(user, name) for name in roots for user in values.users[name])
        terms = tuple(self.terms[name] for name in roots)
        is_whole = any(map(can_trap, postorder(terms[1:]))) and self._runs_through(roots)
        found = Slice(terms, tuple(self.staying), facts, stored, is_whole)
        depth = values.loops.depth(region.block)
        outside = (
            name for name in self.terms if not values.same_loop(values.block_of[name], region.block)
        )
        hoisted = frozenset(self.terms[name] for name in outside) if depth else frozenset()
        carried = frozenset(
            term
            for term, name in self.operands.items()
            if depth
            and name in values.instructions
            and values.instructions[name].opcode == "phi"
            and values.same_loop(values.block_of[name], region.block)
        )
        members = tuple(self.members)
        return Site(
            found, region.block, roots, self.operands, reusable, members, depth, hoisted, carried
        )

    def _runs_through(self, roots: Sequence[str]) -> bool:
        """Whether nothing between the first root and the last can leave the function."""
        instructions = self.values.blocks[self.region.block].instructions
        first, last = (instructions.index(self.values.instructions[roots[i]]) for i in (0, -1))
        return not any(effects_of(e.parsed) & Effects.PINNED for e in instructions[first:last])

    def _define(self, name: str, operation: Operation, depth: int) -> Term:
        term = operation.term(tuple([self._term(each, depth) for each in operation.operands]))
        self.known[operation.type, name] = self.terms[name] = term
        return term

    def _term(self, operand: Operand, depth: int) -> Term:
        if term := self.known.get(operand) or parse_constant(*operand):
            return term
        type, text = operand
        if cast := parse_constant_cast(type, text):
            return fold(cast, self.values.module.big_endian)
        operation = depth and self.values.operation(text)
        if operation and not self.values.is_annotated(text) and len(self.staying) < MOST_MEMBERS:
            self.staying.append(self._define(text, operation, depth - 1))
            return self.staying[-1]
        term = self.known[operand] = variable(
            f"%{len(self.operands)}", type, self.values.is_noundef(text)
        )
        self.operands[term] = text
        return term

    def _facts(self, first: str, conditions: list[Condition]) -> Iterator[Term]:
        names = {text for _, text in self.known}
        for term, text in list(self.operands.items()):
            yield from self.facts.promised(text, term)
        yield from self.facts.between(self.operands)
        has_null = any(_NULL in term.args for term in self.terms.values())
        for term, text in self.operands.items():
            if has_null and term.type is _NULL.type:
                yield from self.facts.accessed(first, text, term)
        relevant = [fact for fact in conditions if not names.isdisjoint(fact.mentions)]
        for fact in relevant[:_MOST_FACTS]:
            # The condition was not poison, so it holds without its flags too, unless they let it
            # have another value.
            stated = fact.stated_by(self._term(fact.operand, _STAYING_DEPTH))
            is_loose = any(
                t.flags & (F.NSZ | F.RELAXED) and t.op != "fcmp" for t in postorder([stated])
            )
            yield stated if is_loose else without_flags([stated])[0]
