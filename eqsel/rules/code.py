"""The rules whose sides are code: branches, loads and stores. Their syntax and their sorts."""

from __future__ import annotations

import re
from collections.abc import Sequence

from eqsel.errors import near_names
from eqsel.ir.flags import FLAGS, ICMP
from eqsel.ir.operators import OPERATORS
from eqsel.rules.pattern import Detail, Node
from eqsel.rules.sexpr import Sexpr

# The sorts of each operator's operands, then of its result.
CODE_OPERATORS = {
    "if": ("condition", "code", "code", "code"),
    "goto": ("block", "list of values", "code"),
    "load": ("pointer", "name", "code", "code"),
    "store": ("pointer", "value", "code", "code"),
    "copy": ("pointer", "pointer", "code", "code"),
    "divide": ("value", "value", "name", "code", "code"),
}
_SIGNATURES = {**CODE_OPERATORS, "not": ("condition", "condition"), "both": ("name",) * 3}
_WORDS = {"true": "condition", "false": "condition", "slot": "pointer"}
# What values can be computed with. A divide is a step, since it can trap.
ARITHMETIC = {
    name: ("value",) * (op.arity + 1)
    for name, op in OPERATORS.items()
    if (op.shape, op.operand_kind) == ("same", "int") and op.arity < 3 and not op.traps
} | {"zext": ("condition", "value"), "sext": ("condition", "value")}
del ARITHMETIC["bswap"]  # it has no meaning at the width of the proof
_GUARDS = {
    "defined": ("condition",),
    "readable": ("pointer",),
    "joins": ("code",),
    "leaves": ("code",),
    "distinct": ("code", "code"),
}
_SELECTABLE = ("condition", "pointer", "value", "list of values")
_MOST_BRANCHES = 5  # on the left, where each doubles the rule


def parse_conversion(left: Sexpr, right: Sexpr, guards: Sequence[Sexpr]) -> list[Node]:
    """The left side, the right side and the guards. A variable's `pinned` is its sort."""
    sorts: dict[str, str] = {}
    pattern = _parse_code(left, "code", sorts, binds=True)
    result = _parse_code(right, "code", sorts, binds=False)
    operators = [node.name for node in pattern.walk() if node.kind == "operator"]
    if operators.count("if") > _MOST_BRANCHES:
        raise left.place.error(f"the left side may have at most {_MOST_BRANCHES} branches")
    for node in result.walk():
        is_step = node.kind == "operator" and node.name in CODE_OPERATORS.keys() - {"if", "goto"}
        if is_step and node.name not in operators:
            raise node.place.error(f"this '{node.name}' has none on the left to take its type from")
    tests = []
    for guard in guards:
        if guard.head not in _GUARDS:
            hint = near_names(guard.head or guard.word, _GUARDS)
            raise guard.place.error(f"expected a guard on code, such as (defined c); {hint}")
        args = _operands(guard, _GUARDS[guard.head], sorts, binds=False)
        if any(arg.kind != "variable" for arg in args):
            raise guard.place.error(f"'{guard.head}' takes variables")
        tests.append(Node("property", guard.head, guard.place, args))
    return [pattern, result, *tests]


def _parse_code(form: Sexpr, sort: str, sorts: dict[str, str], binds: bool) -> Node:
    is_number = sort == "value" and re.fullmatch(r"-?\d{1,19}", form.word, re.ASCII)
    if is_number or _WORDS.get(form.word) == sort:
        return Node("literal", form.word, form.place)
    if form.word.isidentifier() and form.word.isascii() and form.word not in _WORDS:
        if not binds and form.word not in sorts:
            raise form.place.error(f"'{form}' is not on the left side")
        if (sorts.get(form.word), sort) == ("name", "value"):
            return Node("variable", form.word, form.place, pinned="name")
        if sorts.setdefault(form.word, sort) != sort:
            raise form.place.error(f"'{form}' is {_a(sorts[form.word])}, not {_a(sort)}")
        return Node("variable", form.word, form.place, pinned=sort)
    if sort == "condition" and form.head == "icmp" and len(form.items) == 4:
        if (predicate := form.items[1].word) not in ICMP:
            raise form.items[1].place.error(f"unknown predicate; {near_names(predicate, ICMP)}")
        args = tuple(_parse_code(item, "value", sorts, binds) for item in form.items[2:])
        return Node("operator", "icmp", form.place, args, detail=Detail(ICMP[predicate]))
    if (
        sort == "condition"
        and form.head == "xor"
        and [item.word for item in form.items[2:]] == ["-1"]
    ):
        # The prelude's macro has already written `not` out.
        form = Sexpr(form.place, "", (Sexpr(form.place, "not"), form.items[1]))
    signature = _SIGNATURES.get(form.head) or ARITHMETIC.get(form.head)
    if form.head in ("and", "or", "xor") and sort == "condition":
        signature = (sort,) * 3
    if form.head == "select" and sort in _SELECTABLE:
        signature = ("condition", sort, sort, sort)
    if not signature or signature[-1] != sort:
        is_other = form.head in OPERATORS and not signature
        hint = "; rules on memory compute only with integers, and cannot trap" * is_other
        raise form.place.error(f"expected {_a(sort)} here{hint}")
    return Node("operator", form.head, form.place, _operands(form, signature[:-1], sorts, binds))


def _a(sort: str) -> str:
    return sort if sort == "code" else f"a {sort}"


def _operands(
    form: Sexpr, wanted: Sequence[str], sorts: dict[str, str], binds: bool
) -> tuple[Node, ...]:
    if len(form.items) != len(wanted) + 1:
        hint = ", and no flag in a rule on memory" * any(item.word in FLAGS for item in form.items)
        raise form.place.error(f"'{form.head}' takes {', '.join(wanted)}{hint}")
    pairs = zip(form.items[1:], wanted, strict=True)
    return tuple(_parse_code(item, sort, sorts, binds) for item, sort in pairs)
