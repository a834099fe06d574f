"""Read a region's blocks as code, one path at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import reduce

from eqsel.ir import flags as F
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import (
    BINDING_MARKERS,
    Address,
    AddressCast,
    Branch,
    Copy,
    Load,
    Operand,
    Operation,
    Phi,
    Store,
    Switch,
    Unreachable,
    marker_of,
)
from eqsel.ir.layout import Layout
from eqsel.ir.operators import can_trap
from eqsel.ir.regions.forms import CODE, POINTER, Access, Exit, Odds, goto, if_, select, values_of
from eqsel.ir.regions.picks import PickGroup, logic_of, pick_of
from eqsel.ir.regions.region import Outline, Path, Region
from eqsel.ir.terms import FALSE, TRUE, Term, apply, compare, variable
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.module import Instruction
from eqsel.ir.types import I1, Type

MOST_PATHS = 24
MOST_VALUES_PER_CASE = 4
Scope = dict[str, Term]
# The odds of a block's terminator or of a select, and of the parts (1 and 2) of an and/or.
OddsOf = Callable[[str, int], Odds | None]


class Unreadable(Exception):
    pass


class Reader:
    def __init__(self, values: Values, layout: Layout, odds_of: OddsOf, outline: Outline) -> None:
        self._values, self._layout, self._odds_of, self._outline = values, layout, odds_of, outline
        self._paths: list[Path] = []
        self._exits: dict[tuple[str, str], list[Operand]] = {}
        self._live: dict[str, list[Operand]] = {}
        self._aligns: dict[Term, int] = {}
        self._pointers: dict[Term, list[tuple[str, int, int]]] = {}
        self._defined: set[Term] = set()
        self._counts: dict[Term, float] = defaultdict(float)
        self._computed: dict[Term, str] = {}
        self._dead_ends: set[str] = set()
        body = [each for name in outline.blocks for each in values.blocks[name].instructions]
        self._names = [each.name for each in (*outline.taken, *body) if each.name]
        self._inside = {outline.head, *outline.blocks}
        self._markers = [each for each in body if marker_of(each.parsed)]
        self._reach = live_in(values, self._inside, self._names)

    def branches(self) -> Region:
        """The region under a branch or a switch."""
        head = self._outline.head
        return self._region(self._terminator(head, self._taken(), Path(self._odds(head).runs)))

    def picks(self, group: PickGroup, odds: Odds) -> Region:
        """A head that ends with instructions that all choose on one test, and then jumps."""
        head, scope, test = self._outline.head, self._taken(group.names), group.test
        # A branch may not test poison, and a compare and an arm must see one value of an undef.
        tested = [self._frozen(self._term(each, scope), each[1]) for each in test.tested]
        condition = tested[0]
        if test.predicate is not None:
            scope.update((text, term) for (_, text), term in zip(test.tested, tested, strict=True))
            condition = compare("icmp", test.predicate, tested[0], tested[1])
        self._defined.add(condition)
        arms = []
        for answer in (True, False):
            chosen = dict(scope)
            for name, is_negated in zip(group.names, group.are_negated, strict=True):
                operation = self._values.operation(name)
                pick = pick_of(operation)
                assert operation and pick
                arm = pick.no if answer == is_negated else pick.yes
                chosen[name] = self._term((operation.type, arm), chosen)
            path = self._after(Path(odds.runs), condition, answer, head, odds)
            arms.append(self._terminator(head, chosen, path))
        code = goto(arms[0].detail, select(condition, arms[0].args[0], arms[1].args[0]))
        return self._region(code)

    def _taken(self, but: Sequence[str] = ()) -> Scope:
        scope: Scope = {}
        for instruction in self._outline.taken:
            if instruction.name not in but:
                scope[instruction.name] = self._value(instruction, scope)
        return scope

    def _frozen(self, term: Term, name: str) -> Term:
        is_defined = term.op == "freeze" or term.splat is not None or self._values.is_noundef(name)
        return term if is_defined else Term("freeze", term.type, (term,), 0, f"{name} frozen")

    def _region(self, code: Term) -> Region:
        successors = self._values.cfg.successors
        for block in self._inside:
            for target in successors[block]:
                is_inside = target in self._outline.blocks or target in self._dead_ends
                if not is_inside and (block, target) not in self._exits:
                    raise Unreadable  # no path takes this edge, and without it a loop might end
        binding = (each for each in self._markers if marker_of(each.parsed) in BINDING_MARKERS)
        kept = {each.spelling(): each.with_records(()) for each in binding}
        return Region(
            *(self._outline, code, self._paths, self._exits, self._live, self._reach),
            *(set(self._names), self._aligns, self._pointers, self._defined, dict(self._counts)),
            *(self._computed, self._dead_ends, list(kept.values()), self._unmarked()),
        )

    def _unmarked(self) -> set[str]:
        """The end of a lifetime can always go, but its start only with all the other markers."""
        starts = (each for each in self._markers if marker_of(each.parsed) == "lifetime.start")
        allocas = {each.uses[-1] for each in starts}
        for user in (user for name in allocas for user in self._values.users[name]):
            if marker_of(user.parsed).startswith("lifetime.") and user not in self._markers:
                raise Unreadable
        return allocas

    def _odds(self, block: str) -> Odds:
        outcomes = len(self._values.blocks[block].successors)
        return self._odds_of(block, 0) or Odds((0,) * outcomes, (0,) * outcomes)

    def _term(self, operand: Operand, scope: Scope) -> Term:
        type, text = operand
        known = scope.get(text) or (type.kind != "opaque" and parse_constant(type, text))
        return known or variable(text, type)

    def _value(self, instruction: Instruction, scope: Scope) -> Term:
        term = self._bare_value(instruction, scope)
        self._computed.setdefault(term, instruction.name)
        return term

    def _bare_value(self, instruction: Instruction, scope: Scope) -> Term:
        """With none of its metadata or attributes, which may hold only in its own arm."""
        match instruction.parsed:
            case Operation(operands=operands) as operation:
                return operation.term(tuple(self._term(each, scope) for each in operands))
            case Address(element, base, indices, flags):
                args = tuple(self._term(each, scope) for each in (base, *indices))
                return Term("getelementptr", POINTER, args, 0, (element, flags))
            case AddressCast(op, type, operand):
                return Term(op, type, (self._term(operand, scope),))
        raise Unreadable

    def _address(self, operand: Operand, align: int, scope: Scope) -> Term:
        address = self._term(operand, scope)
        self._aligns[address] = min(align, self._aligns.get(address, align))
        return address

    def _access(self, type: Type) -> Access:
        return Access(type, self._layout.store_size(type) or 0)

    def _enter(self, source: str, target: str, scope: Scope, path: Path) -> Term:
        if target in self._outline.blocks:
            code = self._block(source, target, scope, path)
        else:
            handed = self._handed(source, target, scope)
            code = goto(Exit((target,), (len(handed),)), values_of(handed))
            self._finish(path)
        self._counts[code] += 0 if path.is_tied else path.count
        return code

    def _finish(self, path: Path) -> None:
        self._paths.append(path)
        if len(self._paths) > MOST_PATHS:
            raise Unreadable

    def _incoming(self, source: str, target: str) -> dict[str, Operand]:
        return {
            each.name: (each.parsed.type, next(v for v, b in each.parsed.incoming if b == source))
            for each in self._values.blocks[target].instructions
            if each.opcode == "phi" and isinstance(each.parsed, Phi)
        }

    def _handed(self, source: str, target: str, scope: Scope) -> list[Term]:
        live = [(scope[name].type, name) for name in self._names if target in self._reach[name]]
        self._live[target] = live
        self._exits[source, target] = [*self._incoming(source, target).values(), *live]
        return [self._term(operand, scope) for operand in self._exits[source, target]]

    def _block(self, source: str, block: str, outer: Scope, path: Path) -> Term:
        incoming = self._incoming(source, block)
        scope = outer | {name: self._term(operand, outer) for name, operand in incoming.items()}
        steps: list[tuple[str, tuple[Term, ...], object]] = []
        work = set(path.work)
        for instruction in self._values.blocks[block].instructions[len(incoming) : -1]:
            name = instruction.name
            match instruction.parsed:
                case Load(type, operand, align):
                    address, access = self._address(operand, align, scope), self._access(type)
                    self._pointers.setdefault(address, []).append((operand[1], access.size, align))
                    scope[name] = variable(name, type)
                    steps.append(("load", (address, scope[name]), access))
                case Store(value, operand, align):
                    operands = self._address(operand, align, scope), self._term(value, scope)
                    steps.append(("store", operands, self._access(value[0])))
                case Copy(destination, origin, size, (to, of)):
                    ends = self._address(destination, to, scope), self._address(origin, of, scope)
                    steps.append(("copy", ends, Access(None, size)))
                case _ if name:
                    term = scope[name] = self._value(instruction, scope)
                    work.add(name)
                    if isinstance(instruction.parsed, Operation) and can_trap(term):
                        scope[name] = variable(name, term.type)
                        detail = term.op, term.type, term.flags
                        steps.append(("divide", (*term.args, scope[name]), detail))
        code = self._terminator(block, scope, replace(path, work=frozenset(work)))
        for op, args, tag in reversed(steps):
            code = Term(op, CODE, (*args, code), 0, tag)
        return code

    def _terminator(self, block: str, scope: Scope, path: Path) -> Term:
        parsed = self._values.blocks[block].terminator.parsed
        if isinstance(parsed, Switch):
            return self._switch(block, parsed, scope, path)
        assert isinstance(parsed, Branch)
        if not parsed.condition:
            return self._enter(block, parsed.targets[0], scope, path)
        condition = self._term((I1, parsed.condition), scope)
        if (known := path.answer(condition)) is not None:
            return self._enter(block, parsed.targets[not known], scope, path)
        if condition.op == "icmp" and (tie := self._odds_of(block, 3)):
            path = replace(path, ties=path.ties | {frozenset(condition.args): tie.rate})
        yes, no = (
            self._enter(block, target, scope, self._after(path, condition, answer, block))
            for target, answer in zip(parsed.targets, (True, False), strict=True)
        )
        return if_(condition, yes, no)

    def _after(
        self, path: Path, test: Term, answer: bool, jump: str, odds: Odds | None = None
    ) -> Path:
        odds = odds or self._odds(jump)
        rate = odds.mispredicts[not answer] / (odds.counts[not answer] or 1)
        count = path.count * odds.shares[not answer]
        answers, surprises = path.answers | {test: answer}, path.surprises | {test: (jump, rate)}
        return replace(path, count=count, answers=answers, surprises=surprises)

    def pair(self) -> Region:
        """A branch on an and/or, whose two tests have odds of their own."""
        head, scope = self._outline.head, self._taken()
        odds = self._odds(head)
        branch = self._values.blocks[head].terminator.parsed
        assert isinstance(branch, Branch) and branch.condition
        logic = logic_of(self._values.instructions[branch.condition].operation)
        assert logic
        is_and, *names = logic
        first, second = (self._term((I1, name), scope) for name in names)
        first = self._frozen(first, names[0])
        self._defined.add(first)
        condition = select(first, second, FALSE) if is_and else select(first, TRUE, second)
        arms = {}
        for answers in ([not is_and], [is_and, True], [is_and, False]):
            path = Path(odds.runs)
            for part, (test, answer) in enumerate(zip((first, second), answers, strict=False), 1):
                path = self._after(path, test, answer, f"{head} {part}", self._odds_of(head, part))
            whole = replace(self._after(path, condition, answers[-1], head), count=path.count)
            arms[answers[-1]] = self._enter(head, branch.targets[not answers[-1]], scope, whole)
        return self._region(if_(condition, arms[True], arms[False]))

    def _switch(self, block: str, switch: Switch, scope: Scope, path: Path) -> Term:
        """A chain of tests for the cases that stay in the region or rejoin it, then the others."""
        value, odds = self._term(switch.value, scope), self._odds(block)
        outcomes: dict[str, list[int]] = {}
        for index, target in enumerate(switch.targets):
            outcomes.setdefault(target, []).append(index)
        default: str | None = switch.default
        first = self._values.blocks[switch.default].instructions[0]
        if isinstance(first.parsed, Unreachable) and len(outcomes[switch.default]) == 1:
            self._dead_ends.add(switch.default)
            del outcomes[switch.default]
            default = None
        order = sorted(outcomes, key=lambda to: -sum(odds.counts[i] for i in outcomes[to]))
        joins = {to for b in self._outline.blocks for to in self._values.cfg.successors[b]}
        near = [to for to in order if to in self._outline.blocks or to in joins]
        is_few = {to: to != default and len(outcomes[to]) <= MOST_VALUES_PER_CASE for to in order}
        tested = [to for to in near if is_few[to]]
        rest = [to for to in order if to not in tested]
        if not rest and tested:
            rest = [tested.pop()]
        if not tested or (len(rest) > 1 and any(to in self._outline.blocks for to in rest)):
            raise Unreadable

        def test(target: str) -> Term:
            cases = (self._term((value.type, switch.cases[i - 1][0]), {}) for i in outcomes[target])
            tests = [compare("icmp", F.EQUAL, value, case) for case in cases]
            return reduce(lambda a, b: apply("or", a, b), tests)

        def toward(*targets: str) -> Path:
            indices = [index for target in targets for index in outcomes[target]]
            count = sum(odds.counts[index] for index in indices)
            surprise = block, sum(odds.mispredicts[index] for index in indices) / (count or 1)
            return Path(
                path.count * sum(odds.shares[index] for index in indices),
                path.answers | {test(target): target in targets for target in tested},
                path.surprises | {test(target): surprise for target in tested},
                path.work,
            )

        if len(rest) == 1:
            code = self._enter(block, rest[0], scope, toward(*rest))
        else:
            kept = [0, *sorted(index for to in rest for index in outcomes[to] if index)]
            code = self._remainder(block, switch, kept, scope)
            self._finish(toward(*rest))
        for target in reversed(tested):
            code = if_(test(target), self._enter(block, target, scope, toward(target)), code)
        return code

    def _remainder(self, block: str, switch: Switch, kept: list[int], scope: Scope) -> Term:
        """The switch with only these outcomes. It is no harder to predict than it was."""
        self._dead_ends.discard(switch.default)
        rest = replace(switch, cases=tuple(switch.cases[index - 1] for index in kept[1:]))
        counts, missed = ([part[index] for index in kept] for part in self._odds(block))
        scale = min(1.0, (sum(counts) - max(counts)) / (sum(missed) or 1))
        odds = Odds(tuple(counts), tuple(each * scale for each in missed))
        targets = tuple(dict.fromkeys(rest.targets))
        handed = [self._handed(block, target, scope) for target in targets]
        terms = [*(term for group in handed for term in group), self._term(switch.value, scope)]
        return goto(Exit(targets, tuple(map(len, handed)), rest, odds), values_of(terms))


def live_in(values: Values, inside: Collection[str], names: Iterable[str]) -> dict[str, set[str]]:
    """For each name, the blocks outside at whose start it is live."""
    found: dict[str, set[str]] = {}
    for name in names:
        pending: list[str] = []
        for user in values.users.get(name, ()):
            if user.opcode == "phi":
                pending += [block for value, block in user.incoming() if value == name]
            else:
                pending.append(values.block_at[user])
        live = found[name] = set()
        while pending:
            block = pending.pop()
            if block not in live and block not in inside:
                live.add(block)
                pending += values.cfg.predecessors[block]
    return found
