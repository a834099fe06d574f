"""Type inference for rules.

A type is a scalar and a lane count, inferred apart. Whatever the right side needs that the left
side does not already guarantee becomes a check at match time.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from eqsel.ir.operators import OPERATORS
from eqsel.ir.types import parse_type
from eqsel.rules.pattern import FLOAT_LITERAL, Node, Rule, check_scope, matched_nodes


class Slot:
    """An unknown scalar type or lane count, merged by union-find."""

    __slots__ = ("kind", "left", "parent", "size")

    def __init__(self, kind: str = "", size: int | None = None) -> None:
        self.parent = self
        self.kind = kind  # of a scalar: "int", "float", "struct", or not known
        self.size = size  # the width or lane count, if it is fixed
        self.left: tuple[Slot, str, int | None] | None = None  # as the left side alone knows it

    def find(self) -> Slot:
        slot = self
        while slot.parent is not slot:
            slot = slot.parent
        return slot


class Shape(NamedTuple):
    scalar: Slot
    lanes: Slot

    def find(self) -> Shape:
        return Shape(self.scalar.find(), self.lanes.find())


class Relation(NamedTuple):
    """A condition between two types other than equality."""

    name: Literal["narrower", "bitcast", "reshape", "selects", "vector", "mask", "field", "unit"]
    first: Shape
    second: Shape
    node: Node


@dataclass
class Typing:
    shapes: dict[Node, Shape] = field(default_factory=dict)
    given: list[Relation] = field(default_factory=list)  # true of any match
    needed: list[Relation] = field(default_factory=list)  # to be checked


def stored_shapes(typing: Typing, node: Node) -> list[Shape]:
    """The types that the graph keeps in the node that `node` matches."""
    if node.kind == "variable":
        return []
    if node.kind in ("operator", "view") and not node.is_constant:
        return [typing.shapes[node], typing.shapes[node.args[0]]]
    return [typing.shapes[node]]


class _Inference:
    def __init__(self) -> None:
        self.typing = Typing()
        self.relations = self.typing.given
        self.variables: dict[str, Shape] = {}
        self.masks: dict[str, tuple[Shape, Shape]] = {}
        self.slots: list[Slot] = []

    def slot(self, kind: str = "", size: int | None = None) -> Slot:
        self.slots.append(Slot(kind, size))
        return self.slots[-1]

    def merge(self, a: Slot, b: Slot, node: Node) -> None:
        a, b = a.find(), b.find()
        if a.kind and b.kind and a.kind != b.kind:
            raise node.place.error(f"'{node.name}' mixes {a.kind} and {b.kind} values")
        if a.size is not None and b.size is not None and a.size != b.size:
            raise node.place.error(f"'{node.name}' mixes sizes {a.size} and {b.size}")
        b.parent, a.kind = a, a.kind or b.kind
        a.size = b.size if a.size is None else a.size

    def same(self, a: Shape, b: Shape, node: Node) -> None:
        self.merge(a.scalar, b.scalar, node)
        self.merge(a.lanes, b.lanes, node)

    def require(self, shape: Shape, kind: str, node: Node, size: int | None = None) -> None:
        if kind != "any":
            self.merge(shape.scalar, Slot(kind, size), node)

    def fresh(self, kind: str = "", size: int | None = None) -> Shape:
        return Shape(self.slot(kind, size), self.slot())

    def visit(self, node: Node) -> Shape:
        if node in self.typing.shapes:
            return self.typing.shapes[node]
        args = [self.visit(arg) for arg in node.args]
        if node.kind in ("variable", "named"):
            shape = self.variables.get(node.name) or self.variables.setdefault(
                node.name, self.fresh()
            )
        elif node.kind == "literal":
            kind = "float" if FLOAT_LITERAL.fullmatch(node.name) else "int"
            kind = "ptr" if (node.name, node.pinned) == ("0", "ptr") else kind
            shape = self.fresh(kind, 1 if node.name in ("true", "false") else None)
        elif node.kind == "query":
            shape = self.fresh("int") if node.name == "width" else args[0]
            self.require(shape, "float" if node.name.startswith("float") else "int", node)
        elif node.kind == "property":
            shape = self.property(node, args)
        elif node.meaning:
            shape = self.visit(node.meaning)
        else:
            shape = self.operator(node, args)
        if node.type_name:
            self.same(self.variables.setdefault(node.type_name, shape), shape, node)
        if node.typed_like:
            self.same(self.visit(node.typed_like), shape, node)
        if node.pinned in ("int", "floating"):
            self.require(shape, node.pinned.removesuffix("ing"), node)
        elif node.pinned:
            self.require(shape, parse_type(node.pinned).kind, node, parse_type(node.pinned).bits)
        self.typing.shapes[node] = shape
        return shape

    def property(self, node: Node, args: list[Shape]) -> Shape:
        if node.name == "same-type":
            self.same(args[0], args[1], node)
        elif node.name == "scalar":
            self.merge(args[0].lanes, Slot(size=0), node)
        elif node.name == "vector":
            self.relations.append(Relation("vector", args[0], args[0], node))
        elif node.name == "narrower":
            self.relations.append(Relation("narrower", args[0], args[1], node))
        return args[0]

    def operator(self, node: Node, args: list[Shape]) -> Shape:
        operator = OPERATORS.get(node.name)
        if operator is None or operator.shape == "other":
            return self.lane_operator(node, args)
        if operator.shape == "select":
            self.require(args[0], "int", node, 1)
            self.same(args[1], args[2], node)
            self.require(args[1], "float" if node.flags else "any", node)
            self.relations.append(Relation("selects", args[0], args[1], node))
            return args[1]
        self.require(args[0], "any" if node.name == "icmp" else operator.operand_kind, node)
        if operator.shape == "reduce":
            self.relations.append(Relation("vector", args[-1], args[-1], node))
            result = Shape(args[-1].scalar, self.slot(size=0))
            self.same(args[0] if len(args) > 1 else result, result, node)
            return result
        for arg in args[1:]:
            self.same(args[0], arg, node)
        if operator.shape == "same":
            if node.name == "bswap":
                self.relations.append(Relation("unit", args[0], args[0], node))
            return args[0]
        if operator.shape == "test":
            return Shape(self.slot("int", 1), args[0].lanes)
        result = Shape(self.slot(operator.result_kind), args[0].lanes)
        if node.name in ("zext", "sext", "fpext"):
            self.relations.append(Relation("narrower", args[0], result, node))
        elif node.name in ("trunc", "fptrunc"):
            self.relations.append(Relation("narrower", result, args[0], node))
        elif operator.arity == 2:  # a three-way compare needs room for -1, 0 and 1
            bit = Shape(self.slot("int", 1), result.lanes)
            self.relations.append(Relation("narrower", bit, result, node))
        return result

    def lane_operator(self, node: Node, args: list[Shape]) -> Shape:
        first = args[0]
        if node.name in ("bitcast", "reshape"):
            result = Shape(self.slot(), first.lanes if node.name == "bitcast" else self.slot())
            name: Literal["bitcast", "reshape"] = "bitcast" if node.name == "bitcast" else "reshape"
            self.relations.append(Relation(name, first, result, node))
            return result
        if node.name == "ptradd":
            self.require(first, "ptr", node, 64)
            self.require(args[1], "int", node, 64)
            for arg in args:
                self.merge(arg.lanes, Slot(size=0), node)
            return first
        if node.name == "extractvalue":
            self.require(first, "struct", node)
            self.merge(first.lanes, Slot(size=0), node)
            return self.masked(node, first, self.fresh(), "field")
        self.relations.append(Relation("vector", first, first, node))
        if node.name == "shufflevector":
            self.same(first, args[1], node)
            return self.masked(node, first, Shape(first.scalar, self.slot()), "mask")
        self.require(args[-1], "int", node)
        self.merge(args[-1].lanes, Slot(size=0), node)
        lane = Shape(first.scalar, self.slot(size=0))
        if node.name == "extractelement":
            return lane
        self.same(args[1], lane, node)
        return first

    def masked(
        self, node: Node, operand: Shape, result: Shape, name: Literal["mask", "field"]
    ) -> Shape:
        """Uses of one mask or index agree on the lanes, or the struct, that it applies to."""
        assert node.detail
        known = self.masks.setdefault(str(node.detail.head), (operand, result))
        for old, new in zip(known, (operand, result), strict=True):
            self.merge(old.lanes, new.lanes, node)
            if name == "field":
                self.merge(old.scalar, new.scalar, node)
        self.typing.given.append(Relation(name, operand, result, node))
        return result


def infer_types(rule: Rule) -> Typing:
    check_scope(rule)
    inference = _Inference()
    left = inference.visit(rule.left)
    # Literals and pinned types are wishes, so they are no part of what a match guarantees.
    trusted = not any(node.pinned or node.kind == "literal" for node in rule.left.walk())
    for slot in inference.slots:
        root = slot.find()
        slot.left = (root, root.kind if trusted else "", root.size if trusted else None)
    typing = inference.typing
    inference.relations = typing.needed
    inference.same(left, inference.visit(rule.right), rule.right)
    if rule.infers:
        inference.require(left, "float" if rule.infers.startswith("float") else "int", rule.left)
    for guard in rule.guards:
        shape = inference.visit(guard)
        if guard.kind != "property":
            inference.require(shape, "int", guard, 1)
    _settle_unknowns(rule, typing)
    return typing


def _settle_unknowns(rule: Rule, typing: Typing) -> None:
    stored = [shape for node in matched_nodes(rule.left) for shape in stored_shapes(typing, node)]
    known = {slot.find() for shape in stored for slot in shape}
    for node in (part for guard in rule.guards for part in guard.walk()):
        scalar, lanes = typing.shapes[node].find()
        if scalar not in known and scalar.size is None and node.kind != "variable":
            scalar.size = 64  # a guard on widths and literals alone
        if lanes not in known and lanes.size is None:
            lanes.size = 0
    for node in rule.nodes():
        scalar, lanes = typing.shapes[node].find()
        if node.name == "icmp" and node.args:
            kind = typing.shapes[node.args[0]].scalar.find().kind
            if kind not in ("", "int", "ptr"):
                raise node.place.error(f"'icmp' cannot compare {kind} values")
        fixed = scalar.size is not None and scalar.kind
        if node.kind != "variable" and not (scalar in known or fixed):
            raise node.place.error(
                f"cannot tell the type of '{node.name}'; give it with (the TYPE ...)"
            )
        if lanes not in known and lanes.size is None:
            lanes.size = 0
