"""Cut a function into slices: small DAGs of pure instructions around its choices.

A slice's roots are in one block. Its other members may come from earlier blocks of the same loop,
if nothing else uses them. Around the members it sees a few *staying* instructions, which cost
nothing to use because they are computed anyway.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from eqsel.ir import flags as F
from eqsel.ir.constants import parse_constant, split_typed
from eqsel.ir.decode import Operand, Operation
from eqsel.ir.facts import Facts
from eqsel.ir.lexing import split_commas
from eqsel.ir.module import Function, Instruction, Module
from eqsel.ir.operators import OPERATORS, can_trap
from eqsel.ir.terms import Term, inputs_of, postorder, transform, variable
from eqsel.ir.values import Values

MOST_MEMBERS = 32
# In a function up to this size every modelled instruction belongs to a slice.
SMALL_FUNCTION = 80
_USER_DEPTH, _OPERAND_DEPTH, _STAYING_DEPTH = 2, 4, 2
_MOST_FACTS = 4
_CHOICE = re.compile(
    r"= (?:select |(?:and|or|xor|[sz]ext) (?:\w+ )?(?:<\d+ x )?i1\b|[al]shr .*(?:7|15|31|63)\b)"
    r"|@llvm\.(?:[su]m(?:in|ax)|abs|[su](?:add|sub)\.sat|[su]cmp|m(?:in|ax)|copysign|fabs)"
)


@dataclass(frozen=True)
class Slice:
    """Inputs are numbered in order of use, so equal code anywhere gives an equal slice."""

    roots: tuple[Term, ...]  # in program order
    staying: tuple[Term, ...] = ()
    facts: tuple[Term, ...] = ()  # each is true or poison
    only_stored: bool = False  # the roots go to memory, which takes any type of their size


@dataclass(eq=False)
class Site:
    """Where a slice stands in a function."""

    slice: Slice
    block: str
    roots: tuple[str, ...]
    operands: dict[Term, str]  # how each input is written
    terms: dict[str, Term]  # the instructions that a replacement may reuse
    members: tuple[str, ...]
    loop_depth: int = 0
    hoisted: frozenset[Term] = frozenset()  # staying values that are computed outside its loop
    carried: frozenset[Term] = frozenset()  # inputs that are phis of its loop


@dataclass(eq=False)
class _Region:
    block: str
    members: list[str] = field(default_factory=list)
    roots: set[str] = field(default_factory=set)
    is_used_later: bool = False  # only in one later block, where more may be known


def is_plain_store_of(user: Instruction, name: str) -> bool:
    """Whether `user` is an ordinary store whose value, and nothing else, is `name`."""
    if user.opcode != "store" or user.text.startswith(("store atomic", "store volatile")):
        return False
    return user.uses.count(name) == 1 and split_typed(split_commas(user.text[6:])[0])[1] == name


def sheds_its_cast(piece: Slice, root: Term) -> bool:
    """Whether `root` is a bitcast that a store can do without."""
    is_cast = piece.only_stored and root.op == "bitcast"
    return is_cast and not (root.type.bits | root.args[0].type.bits) % 8


def may_have_slices(function: Function) -> bool:
    """A quick look at the text, so that most large functions are never parsed."""
    text = function.text()
    return bool(_CHOICE.search(text)) or len(re.findall(r"^  [^ \]]", text, re.M)) <= SMALL_FUNCTION


def find_sites(module: Module, function: Function) -> list[Site]:
    values = Values(module, function)
    facts = Facts(values)
    regions = _regions(values, _near_choices(values))
    return [_SiteBuilder(values, facts, region).build() for region in regions]


def _is_choice(values: Values, name: str) -> bool:
    instruction = values.instructions[name]
    if not _CHOICE.search(f"= {instruction.text}") or not (operation := values.operation(name)):
        return False
    if operation.op in ("ashr", "lshr"):
        amount = parse_constant(*operation.operands[1])
        return bool(amount) and operation.type.bits - 1 in amount.detail  # type: ignore[union-attr]
    return True


def _near_choices(values: Values) -> set[str]:
    def is_live(name: str) -> bool:
        return name in values.users and values.operation(name) is not None

    if values.size <= SMALL_FUNCTION:
        return set(filter(is_live, values.instructions))
    choices = {name for name in values.instructions if _is_choice(values, name) and is_live(name)}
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


def _regions(values: Values, near: set[str]) -> list[_Region]:
    """Going backwards, join each instruction to its users while the result stays small."""
    region_of: dict[str, _Region] = {}
    for name in sorted(near, key=values.position.__getitem__, reverse=True):
        block, users = values.block_of[name], values.users[name]
        if any("@llvm.assume" in user.text for user in users):
            continue  # it states a fact, which must not simplify itself away
        joined = list(dict.fromkeys(region_of.get(user.name) for user in users))
        homes = {region.block if region else None for region in joined}
        home = next(iter(homes))
        is_inner = len(homes) == 1 and home is not None and values.same_loop(block, home)
        regions = [
            r for r in joined if r and (is_inner or (r.block == block and not r.is_used_later))
        ]
        if sum(len(region.members) for region in regions) >= MOST_MEMBERS or (
            not is_inner and values.is_annotated(name)
        ):
            regions, is_inner = [], False
        region = regions[0] if regions else _Region(block)
        if not regions and values.size <= SMALL_FUNCTION:
            region.is_used_later = _only_home(values, users) not in (None, block)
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


def _only_home(values: Values, users: list[Instruction]) -> str | None:
    homes = {values.home(user) for user in users}
    return homes.pop() if len(homes) == 1 else None


class _SiteBuilder:
    def __init__(self, values: Values, facts: Facts, region: _Region) -> None:
        self.values, self.facts, self.region = values, facts, region
        self.members = sorted(region.members, key=values.position.__getitem__)
        self.known: dict[Operand, Term] = {}
        self.terms: dict[str, Term] = {}
        self.operands: dict[Term, str] = {}
        self.staying: list[Term] = []

    def build(self) -> Site:
        values, region = self.values, self.region
        for name in self.members:
            operation = values.operation(name)
            assert operation
            self._define(name, operation, _STAYING_DEPTH)
        roots = tuple(name for name in self.members if name in region.roots)
        facts = tuple(dict.fromkeys(self._facts(roots[0])))
        if values.size <= SMALL_FUNCTION and not any(map(can_trap, self.terms.values())):
            facts = tuple(dict.fromkeys([*facts, *self._facts_where_used(roots)]))
        # A call-site promise can make poison that its term does not show.
        promising = {self.terms[name] for name in self.members if values.is_annotated(name)}
        reusable = {
            name: term
            for name, term in self.terms.items()
            if not promising or promising.isdisjoint(postorder([term]))
        }
        stored = all(is_plain_store_of(user, name) for name in roots for user in values.users[name])
        found = Slice(tuple(self.terms[name] for name in roots), tuple(self.staying), facts, stored)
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

    def _define(self, name: str, operation: Operation, depth: int) -> Term:
        term = operation.term(tuple([self._term(each, depth) for each in operation.operands]))
        self.known[operation.type, name] = self.terms[name] = term
        return term

    def _term(self, operand: Operand, depth: int) -> Term:
        if term := self.known.get(operand) or parse_constant(*operand):
            return term
        type, text = operand
        operation = depth and self.values.operation(text)
        if operation and not self.values.is_annotated(text) and len(self.staying) < MOST_MEMBERS:
            self.staying.append(self._define(text, operation, depth - 1))
            return self.staying[-1]
        term = self.known[operand] = variable(
            f"%{len(self.operands)}", type, self.values.is_noundef(text)
        )
        self.operands[term] = text
        return term

    def _facts(self, first_root: str) -> Iterator[Term]:
        names = {text for _, text in self.known}
        for term, text in list(self.operands.items()):
            yield from self.facts.promised(text, term)
        relevant = [
            fact for fact in self.facts.before(first_root) if not names.isdisjoint(fact.mentions)
        ]
        for fact in relevant[:_MOST_FACTS]:
            # The condition was not poison, so it holds without its flags too.
            yield without_flags([fact.stated_by(self._term(fact.operand, _STAYING_DEPTH))])[0]

    def _facts_where_used(self, roots: tuple[str, ...]) -> Iterator[Term]:
        """If one later block has every use of the roots, they need only be right on entering it.

        The replacement still runs where the roots stand, so it may read nothing new and not trap.
        """
        values = self.values
        users = [
            user for name in roots for user in values.users[name] if user.name not in self.members
        ]
        home = _only_home(values, users)
        if home is None or home == self.region.block:
            return
        known = set(self.known.values())
        for fact in self.facts.on_entry(home)[:_MOST_FACTS]:
            scratch = _SiteBuilder(values, self.facts, self.region)
            scratch.known, scratch.operands = dict(self.known), dict(self.operands)
            term = fact.stated_by(scratch._term(fact.operand, _STAYING_DEPTH))
            if known.issuperset(inputs_of([term])) and not any(map(can_trap, postorder([term]))):
                yield without_flags([term])[0]


def without_flags(roots: tuple[Term, ...] | list[Term]) -> list[Term]:
    """A refinement with no flags, in which partly defined constants are defined in every lane."""

    def plain(term: Term) -> Term:
        if term.op != "const":
            return term.with_flags(0) if term.flags else term
        defined = [lane for lane in term.detail if isinstance(lane, int)]
        if not term.type.lanes or len(defined) in (0, len(term.detail)):
            return term
        lanes = tuple(lane if isinstance(lane, int) else defined[0] for lane in term.detail)
        return Term("const", term.type, detail=lanes)

    return transform(roots, plain)


def is_free_to_vary(term: Term) -> bool:
    """Whether two executions of this one operation may give different results."""
    return bool(term.args) and (OPERATORS[term.op].hazard == "choice" or bool(term.flags & F.NSZ))
