"""An expression rewrite adds no conditional jump, divide, call or address that depends on data.

Any value may be a secret. The machine code settles it; where there is none, the IR has to.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

from eqsel.ir.instructions import Branch, Load, Switch
from eqsel.ir.slices import HIDDEN_SELECTS, Site, without_flags
from eqsel.ir.terms import Term, inputs_of, postorder
from eqsel.ir.text.module import Function
from eqsel.lower.rewrite import question_of
from eqsel.rewrite.budget import THOROUGH, function_budget
from eqsel.rewrite.work import count_instructions

if TYPE_CHECKING:
    from eqsel.backend.measure import Measurement

# No back end needs a jump or a table for these.
_STRAIGHT = {
    *("add", "sub", "and", "or", "xor", "icmp", "trunc", "zext", "sext", "bitcast", "freeze"),
    *("fneg", "fabs", "copysign", "bswap", "shufflevector", "extractvalue", "insertvalue"),
    "ptradd",
}
_STRAIGHT_BY_A_CONSTANT = {"shl", "lshr", "ashr", "fshl", "fshr", "extractelement", "insertelement"}


def gain_in_code(before: Measurement, after: Measurement) -> str:
    """What `after` reveals that `before` does not, or ""."""
    from eqsel.backend.exposure import gain_in_exposure

    if after.assembly == before.assembly:
        return ""
    if after.branches > before.branches:
        return "a conditional jump"
    branches = respelled = 0
    if after.branches and before.function and after.function:
        changed = _changed_values(before.function, after.function)
        for block in after.function.blocks:
            parsed = block.terminator.parsed
            tests = len(parsed.cases) if isinstance(parsed, Switch) else 0
            tests += isinstance(parsed, Branch) and parsed.condition is not None
            branches += tests
            respelled += 0 if changed.isdisjoint(block.terminator.uses) else tests
    alike = partial(_jump_alike, before, after)
    return gain_in_exposure(before.exposure, after.exposure, branches, respelled, alike)


@lru_cache(maxsize=64)
def _jump_alike(before: Measurement, after: Measurement) -> bool:
    old, new = before.function, after.function
    if not (before.module and old and new) or function_budget(count_instructions(old)) < THOROUGH:
        return False
    from eqsel.rewrite.jump_conditions import jump_alike

    return jump_alike(before.module, before.model, old, new)


def _changed_values(before: Function, after: Function) -> set[str]:
    """The instructions that were rewritten, and all that is computed from them."""
    old = {each.name: each for each in before.instructions()}
    changed = {each.name for each in after.instructions() if not each.is_like(old.get(each.name))}
    changed.discard("")
    users: dict[str, list[str]] = {}
    for each in after.instructions():
        for used in each.uses:
            users.setdefault(used, []).append(each.name)
    pending = list(changed)
    while pending:
        new = set(users.get(pending.pop(), ())) - changed
        changed |= new
        pending += new
    return changed


class _Risk(NamedTuple):
    """An operation that some back end compiles to a jump, a call or a table."""

    kind: str
    inputs: frozenset[Term] = frozenset()  # of its condition
    question: Hashable = None  # None where the operator hides its condition

    def covers(self, other: _Risk) -> bool:
        asks_alike = None in (self.question, other.question) or self.question == other.question
        return self.kind == other.kind and other.inputs <= self.inputs and asks_alike


def might_gain(site: Site, program: Sequence[Term], function: Function) -> bool:
    """Judged by the IR alone: whether it has a risky operation that the slice lacks."""
    staying = set(postorder(without_flags(site.slice.staying)))
    old, new = (
        [
            risk
            for term in postorder(without_flags([*roots]))
            if term not in staying
            for risk in _risks(term)
        ]
        for roots in (site.slice.roots, program)
    )
    hides_more = sum(r.question is None for r in new) > sum(r.question is None for r in old)
    for risk in sorted(new, key=lambda risk: (risk.question is None, -len(risk.inputs))):
        if not (match := next((each for each in old if each.covers(risk)), None)):
            return True
        old.remove(match)
    # Only a select can carry `!unpredictable`, without which the back end may make it a jump.
    if hides_more and any(
        each.name in site.members and "unpredictable" in each.attachments
        for each in function.instructions()
    ):
        return True
    # A branch on `a and b` is compiled as two jumps.
    pairs = zip(site.slice.roots, program, strict=True)
    return len(function.blocks) > 1 and any(_tests(new) > _tests(old) for old, new in pairs)


def _risks(term: Term) -> Iterator[_Risk]:
    op, args = term.op, term.args
    if not args or (term.type.is_bool and op == "select"):
        return
    # A select of floats or whole vectors is often a jump where one of integers is not.
    is_plain = term.type.kind in ("int", "ptr") and term.type.lanes == args[0].type.lanes
    kind = "select" if is_plain else f"select of {term.type.kind}"
    if op == "select" or (op in ("zext", "sext") and args[0].type.is_bool):
        yield _Risk(kind, frozenset(inputs_of(args[:1])), question_of(args[0])[0])
        if not is_plain and args[1].op == args[2].op == "const":
            yield _Risk("table")
    elif op in HIDDEN_SELECTS and op not in _STRAIGHT:
        yield _Risk(kind, frozenset(inputs_of(args)))
    elif op not in _STRAIGHT and not (op in _STRAIGHT_BY_A_CONSTANT and args[-1].op == "const"):
        yield _Risk(op)


def _tests(root: Term) -> int:
    joined = {root} if root.type.text == "i1" else set()
    for term in reversed(postorder([root])):
        if term in joined and term.op in ("and", "or", "xor", "select", "freeze"):
            joined.update(term.args)
    return sum(term.op in ("and", "or", "select") for term in joined)


def selects_between_loads(site: Site, program: Sequence[Term], function: Function) -> bool:
    """Whether it newly picks one of two loads. LLVM would pick the address, and load only once."""

    def arms(roots: Sequence[Term]) -> set[frozenset[Term]]:
        terms = postorder(roots)
        uses = Counter([*roots, *(arg for term in terms for arg in term.args)])
        pairs = (frozenset(term.args[1:]) for term in terms if term.op == "select")
        return {pair for pair in pairs if all(a.op == "input" and uses[a] == 1 for a in pair)}

    if not (new := arms(program) - arms(site.slice.roots)):
        return False
    loads = {each.name for each in function.instructions() if isinstance(each.parsed, Load)}
    return any(all(site.operands[arm] in loads for arm in pair) for pair in new)
