"""The places where a select could be a branch, or a branch a select."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.module import Block, Instruction
from eqsel.ir.types import I1, Type
from eqsel.lower.cfg.body import Body, conditional, mobility, phi_type, phis

_EXTREMES = ("@llvm.smin.", "@llvm.smax.", "@llvm.umin.", "@llvm.umax.")
_CHOOSING_OPCODES = {"select", "zext", "sext", "lshr", "ashr"}
_LONGEST_ARM = 16
# These bound the time spent on generated code.
_MOST_OPEN_SITES, _MOST_CHOICES = 16, 256


class Test(NamedTuple):
    """An integer comparison."""

    predicate: str
    type: Type
    left: str
    right: str


@dataclass(frozen=True)
class Choice:
    """A value that is one of two: a select, a min or max, or a widened condition or sign bit."""

    name: str
    type: Type
    if_true: str
    if_false: str
    op: str
    condition: str = ""  # empty when the instruction makes `test` itself
    test: Test | None = None


@dataclass
class SelectSite:
    """Choices in one block that can share a branch, placed at the first of them."""

    block: str
    condition: str  # empty when no instruction computes it
    test: Test | None
    choices: list[Choice] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.choices[0].name

    @property
    def is_arithmetic(self) -> bool:
        """Whether it only widens a condition or a sign bit."""
        return all(choice.op.endswith(("ext", "shr")) for choice in self.choices)

    @property
    def makes_test(self) -> bool:
        return any(not choice.condition for choice in self.choices)


@dataclass(frozen=True)
class BranchSite:
    """A triangle or diamond. A side with no block of its own has an empty name."""

    block: str
    condition: str
    test: Test | None
    true_arm: str
    false_arm: str
    join: str

    @property
    def arms(self) -> list[str]:
        return [arm for arm in (self.true_arm, self.false_arm) if arm]

    @property
    def name(self) -> str:
        return self.arms[0]


@dataclass(frozen=True)
class PairSite:
    """A branch on `first and second`, or on `first or second`."""

    block: str
    condition: str
    first: str
    second: str
    is_and: bool

    @property
    def name(self) -> str:
        return self.condition


Site = SelectSite | BranchSite | PairSite


def anchors(body: Body, site: Site) -> list[Instruction]:
    """The instructions that make the choice."""
    if isinstance(site, SelectSite):
        return [body.definitions[choice.name] for choice in site.choices]
    return [body.blocks[site.block].terminator]


def choice_of(instruction: Instruction) -> Choice | None:
    name, text = instruction.name, instruction.text
    if instruction.opcode not in _CHOOSING_OPCODES and not (
        instruction.opcode == "call" and any(callee in text for callee in _EXTREMES)
    ):
        return None
    operation = instruction.operation
    if not operation or operation.type.is_bool:
        return None
    op, type = operation.op, operation.type
    first_type, first = operation.operands[0]
    rest = [value for _, value in operation.operands[1:]]
    if first_type.lanes or not first.startswith("%"):
        return None
    if op == "select":
        return Choice(name, type, rest[0], rest[1], op, first)
    ones = "1" if op in ("zext", "lshr") else "-1"
    if op in ("zext", "sext"):
        return Choice(name, type, ones, "0", op, first) if first_type is I1 else None
    if op in ("lshr", "ashr"):
        sign = Choice(name, type, ones, "0", op, test=Test("slt", type, first, "0"))
        return sign if rest[0] == str(type.bits - 1) else None
    if op[1:] not in ("min", "max"):
        return None
    test = Test(op[0] + ("lt" if op[1:] == "min" else "gt"), type, first, rest[0])
    return Choice(name, type, first, rest[0], op, test=test)


def test_of(body: Body, condition: str) -> Test | None:
    operation = body.operation(condition)
    if not operation or operation.op != "icmp":
        return None
    (type, left), (_, right) = operation.operands
    return Test(F.PREDICATE_NAMES["icmp"][operation.detail], type, left, right)


def orders_alike(one: Test, other: Test) -> bool | None:
    """True if two tests agree on unequal operands, False if they disagree, None if unrelated."""
    operands = one.left, one.right
    if one.predicate[0] not in "su" or one.predicate[0] != other.predicate[0]:
        return None
    if operands not in ((other.left, other.right), (other.right, other.left)):
        return None
    return (one.predicate[1] == other.predicate[1]) == (one.left == other.left)


def select_sites(body: Body, block: Block) -> list[SelectSite]:
    sites: list[SelectSite] = []
    choices = [choice for choice in map(choice_of, block.instructions) if choice]
    for choice in choices if len(choices) <= _MOST_CHOICES else ():
        for site in reversed(sites[-_MOST_OPEN_SITES:]):
            grown = _with_choice(body, site, choice)
            if grown and needed_early(block, grown) is not None:
                site.condition, site.test, site.choices = grown.condition, grown.test, grown.choices
                break
        else:
            test = choice.test or test_of(body, choice.condition)
            sites.append(SelectSite(block.name, choice.condition, test, [choice]))
    return sites


def _with_choice(body: Body, site: SelectSite, choice: Choice) -> SelectSite | None:
    """The site with one more choice, if a single branch decides them all."""
    if site.condition and choice.condition:
        same = site.condition == choice.condition
        return replace(site, choices=[*site.choices, choice]) if same else None
    condition = site.condition or choice.condition
    test = test_of(body, condition) if condition else site.test
    if not test:
        return None
    members = []
    for member in [*site.choices, choice]:
        if member.test and member.test != test:
            # On a tie, either operand is the min or max. A sign bit has no such freedom.
            alike = None if member.op.endswith("shr") else orders_alike(member.test, test)
            if alike is None:
                return None
            arms = (member.if_true, member.if_false)[:: 1 if alike else -1]
            members.append(replace(member, if_true=arms[0], if_false=arms[1], test=test))
        else:
            members.append(member)
    return SelectSite(site.block, condition, test, members)


def needed_early(block: Block, site: SelectSite) -> set[str] | None:
    """What must move above the first choice for the later ones to join it; None if it cannot."""
    members = {choice.name for choice in site.choices}
    places = [index for index, each in enumerate(block.instructions) if each.name in members]
    if len(places) != len(members):
        return None
    span = block.instructions[places[0] : places[-1] + 1]
    wanted: set[str] = set()
    early: set[str] = set()
    early_uses: set[str] = set()
    has_checked = False
    for instruction in reversed(span):
        if instruction.name in members:
            wanted.update(instruction.uses)
        elif instruction.name in wanted or instruction.name in early_uses:
            if mobility(instruction) == "effect" or choice_of(instruction):
                return None
            has_checked |= mobility(instruction) == "checked"
            early.add(instruction.name)
            early_uses.update(instruction.uses)
        elif has_checked and mobility(instruction) == "effect":
            return None
    return None if early_uses & members else early


def branch_site(body: Body, block: Block) -> BranchSite | None:
    """The triangle or diamond that starts at a block, if its arms can be speculated."""
    branch = conditional(block.terminator)
    if not branch:
        return None
    condition, yes, no = branch
    test = test_of(body, condition)
    after_yes, after_no = (_after_arm(body, block.name, arm) for arm in (yes, no))
    if after_yes and after_yes == after_no:
        site = BranchSite(block.name, condition, test, yes, no, after_yes)
    elif after_yes == no:
        site = BranchSite(block.name, condition, test, yes, "", no)
    elif after_no == yes:
        site = BranchSite(block.name, condition, test, "", no, yes)
    else:
        return None
    for arm in site.arms:
        for instruction in body.blocks[arm].instructions[:-1]:
            kind = mobility(instruction)
            if kind == "effect" or (kind == "checked" and not body.harmless_operand(instruction)):
                return None
    choices = merged_choices(body, site)
    modelled = all(phi_type(phi).kind != "opaque" for phi in phis(body.blocks[site.join]))
    return site if modelled and any(c.if_true != c.if_false for c in choices) else None


def _after_arm(body: Body, head: str, name: str) -> str:
    """Where a short block that only `head` enters goes on to, or "" if it is no such arm."""
    arm = body.blocks[name]
    if len(arm.instructions) > _LONGEST_ARM + 1 or not arm.terminator.text.startswith("br label"):
        return ""
    return arm.successors[0] if body.flow.cfg.predecessors[name] == [head] else ""


def merged_choices(body: Body, site: BranchSite) -> list[Choice]:
    """What each phi of the join takes from the two sides."""
    choices = []
    for phi in phis(body.blocks[site.join]):
        values = {block: value for value, block in phi.incoming()}
        if_true, if_false = (values[arm or site.block] for arm in (site.true_arm, site.false_arm))
        choices.append(Choice(phi.name, phi_type(phi), if_true, if_false, "select", site.condition))
    return choices


def pair_site(body: Body, block: Block) -> PairSite | None:
    branch = conditional(block.terminator)
    operation = body.operation(branch[0]) if branch else None
    if not branch or not operation or operation.op not in ("and", "or", "select"):
        return None
    if body.homes[branch[0]] != block.name or body.use_counts[branch[0]] > 1:
        return None
    first, second, *third = (value for _, value in operation.operands)
    is_and = operation.op == "and" or third == ["false"]
    if third and not is_and:
        if second != "true":
            return None
        second = third[0]
    if not first.startswith("%") or not second.startswith("%") or first == second:
        return None
    return PairSite(block.name, branch[0], first, second, is_and)
