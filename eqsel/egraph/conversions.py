"""Conversions as egglog rules."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from eqsel.rules.code import ARITHMETIC
from eqsel.rules.pattern import Node, Rule

Pattern = str | tuple["Pattern", ...]
_GUARDS = {
    "defined": "(defined {})",
    "readable": "(readable {})",
    "joins": "(= (side {}) 0)",
    "leaves": "(= (side {}) 1)",
    "distinct": "(!= {} {})",
    "computes": "(computes {} {} {} {})",
}


class Conversion(NamedTuple):
    name: str
    text: str  # as it was written
    commands: list[str]
    digest: str  # which begins the name of each command
    uses_slot: bool
    reads_values: bool  # whether its left side looks for an operator or a number

    @property
    def family(self) -> str:
        return self.name.partition("[")[0]


def compile_conversion(rule: Rule) -> Conversion:
    variants: dict[str, str] = {}
    # A value is matched whole, and a guard says how it was computed.
    computed = {node.outline: node for node in rule.left.walk() if _computes(node)}
    names = {outline: f"computed-{index}" for index, outline in enumerate(computed)}
    sides = [_with_variables(side, names) for side in (rule.left, rule.right)]
    tested = sorted({node.args[0].name for node in sides[0].walk() if _tests_a_variable(node)})
    # A rule with several branches on its left has far more matches, and stops sooner.
    ruleset = "regroup" if sum(node.name == "if" for node in rule.left.walk()) > 1 else "convert"
    for flips in product((False, True), repeat=len(tested)):
        flipped = {name for name, flip in zip(tested, flips, strict=True) if flip}
        left, right = (_pattern(side, flipped) for side in sides)
        guards: list[tuple[Pattern, ...]] = [
            (each.name, *(f"?{arg.name}" for arg in each.args)) for each in rule.guards
        ]
        for node in computed.values():
            whole, *args = (
                _pattern(_with_variables(n, names), flipped) for n in (node, *node.args)
            )
            guards.append(("computes", whole, *_applied(node, args)))
        conditions = " ".join(
            _GUARDS[str(name)].format(*map(_text, args)) for name, *args in guards
        )
        sides_text = f"((= e {_text(left)}) {conditions}) ((union e {_text(right)}))"
        command = f'(rule {sides_text} :ruleset {ruleset} :name "{rule.digest}.{len(variants)}")'
        variants.setdefault(_shape(left, right, guards), command)
    uses_slot = any(node.kind == "literal" and node.name == "slot" for node in rule.right.walk())
    has_numbers = any(node.name.lstrip("-").isdigit() for node in rule.left.walk())
    commands = list(variants.values())
    return Conversion(
        rule.label, rule.text, commands, rule.digest, uses_slot, bool(computed) or has_numbers
    )


def _computes(node: Node) -> bool:
    return bool(node.args) and node.name in (*ARITHMETIC, "icmp")


def _with_variables(node: Node, names: dict[tuple[object, ...], str]) -> Node:
    if node.outline in names:
        return Node("variable", names[node.outline], node.place)
    return replace(node, args=tuple(_with_variables(arg, names) for arg in node.args))


def _applied(node: Node, args: list[Pattern]) -> tuple[Pattern, ...]:
    """An operator and two operands. One that takes a single operand has it twice."""
    return f'"{node.name} {node.detail.head if node.detail else ""}"', args[0], args[-1]


def _tests_a_variable(node: Node) -> bool:
    return node.kind == "operator" and node.name == "if" and node.args[0].kind == "variable"


def _pattern(node: Node, flipped: set[str]) -> Pattern:
    """With each condition in `flipped` standing for its opposite."""
    if node.kind == "variable":
        return ("Not", f"?{node.name}") if node.name in flipped else f"?{node.name}"
    if node.kind == "literal":
        return "Word", f'"{node.name}"'
    args = [_pattern(arg, flipped) for arg in node.args]
    if _computes(node):
        return "Apply", *_applied(node, args)
    is_negated = isinstance(args[0], tuple) and args[0][0] == "Not"
    if is_negated and node.name in ("if", "select"):
        args = [args[0][1], args[2], args[1]]
    elif is_negated and node.name == "not":
        return args[0][1]
    tag = [f"?{node.name}-type"] if node.name in ("load", "store", "copy", "divide") else []
    return node.name.capitalize(), *tag, *args


def _text(pattern: Pattern) -> str:
    return pattern if isinstance(pattern, str) else f"({' '.join(map(_text, pattern))})"


def _words(pattern: Pattern) -> Iterator[str]:
    if isinstance(pattern, str):
        yield pattern
    else:
        for part in pattern:
            yield from _words(part)


def _shape(left: Pattern, right: Pattern, guards: list[tuple[Pattern, ...]]) -> str:
    """The same for two variants that differ only in what they call their variables."""
    numbers = {word: str(index) for index, word in enumerate(_words(left)) if word[0] == "?"}

    def renamed(pattern: Pattern) -> str:
        if isinstance(pattern, str):
            return numbers.get(pattern, pattern)
        parts = list(map(renamed, pattern))
        return f"({' '.join(sorted(parts) if pattern[0] == 'Both' else parts)})"

    return " ".join([renamed(left), renamed(right), *sorted(map(renamed, guards))])
