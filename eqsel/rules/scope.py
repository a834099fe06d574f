"""Checks that a rule uses only what its left side binds, and each construct where it belongs."""

from __future__ import annotations

from collections.abc import Iterator

from eqsel.rules.pattern import Node, Rule

TESTS = ("icmp", "fcmp", "uadd.overflow", "usub.overflow", "sadd.overflow", "ssub.overflow")


def is_computed(node: Node) -> bool:
    """Whether the matcher works `node` out as a number. Tests are folded in the graph instead."""
    return node.is_constant and not any(
        part.kind == "operator" and part.name in TESTS for part in node.walk()
    )


def matched_nodes(left: Node) -> Iterator[Node]:
    """The parts of a left side that meet a node of the graph."""
    yield left
    if not is_computed(left):
        for arg in left.args:
            yield from matched_nodes(arg)


def is_on_values(guard: Node) -> bool:
    """Whether it tests a variable, so that only the analyses can show it."""
    return guard.kind != "property" and any(n.kind == "variable" for n in matched_nodes(guard))


def check_scope(rule: Rule) -> None:
    if rule.left.kind not in ("operator", "view") and not (
        rule.infers and rule.left.kind == "named"
    ):
        raise rule.left.place.error("the left side must be an operation")
    matched = list(matched_nodes(rule.left))
    names = {node.name for node in matched if node.kind in ("variable", "named")}
    type_names = {node.type_name for node in matched}
    details: dict[str, str] = {}
    for node in matched:
        if node.name == "freeze" and node.args:
            raise node.place.error("a program's own freeze is an input, so it cannot be matched")
        if node.detail and isinstance(node.detail.head, str) and not node.detail.args:
            details.setdefault(node.detail.head, node.name)
    for node in rule.nodes():
        if node.kind in ("variable", "named") and node.name not in names:
            raise node.place.error(f"'{node.name}' is not matched on the left side")
        for name in node.detail.variables() if node.detail else ():
            if details.get(name) != node.name:
                raise node.place.error(
                    f"'{name}' is not matched by any {node.name} on the left side"
                )
        if node.type_name and (node not in matched or node.type_name in names):
            raise node.place.error("'typed' gives a new name to the type of something matched")
        if node.typed_like and (node.typed_like.name not in names | type_names or node in matched):
            raise node.place.error("'like' needs a matched variable, and cannot itself be matched")
        if node.kind == "property" and node not in rule.guards:
            raise node.place.error(f"'{node.name}' can only be a whole guard")
    for guard in rule.guards:
        if is_on_values(guard):
            for node in guard.walk():
                if node.flags or (node.name == "freeze" and node.args):
                    raise node.place.error("a guard can have no flag and no freeze")
        elif guard.kind != "property":
            _check_test(guard)
    if rule.infers and not is_computed(rule.right):
        raise rule.right.place.error("a bound must be computed from constants and other bounds")


def _check_test(node: Node) -> None:
    if node.kind == "literal" and node.name in ("true", "false", "-1"):
        return
    if node.kind == "operator" and not node.flags:
        if node.name in ("and", "or", "xor"):
            for arg in node.args:
                _check_test(arg)
            return
        if node.name in TESTS and all(map(is_computed, node.args)):
            return
    raise node.place.error(
        "a guard must be a property such as (defined x), a test of a variable,"
        " or a test of constants that can be worked out while matching"
    )
