"""A typed rule to an egglog rule."""

from __future__ import annotations

from functools import lru_cache

from eqsel.egraph import packing as P
from eqsel.egraph.arithmetic import Arithmetic, Query, predicate_expression
from eqsel.egraph.schema import (
    POISON_SOURCES,
    CompiledRule,
    Table,
    stored_bound,
    table_named,
    table_of,
)
from eqsel.ir.flags import PREDICATES
from eqsel.rules.pattern import HOLDS, TESTS, Node, Rule, is_computed, is_on_values, matched_nodes
from eqsel.rules.types import Relation, Shape, Slot, infer_types

_EXPONENT_BITS = {16: 5, 32: 8, 64: 11}


def compile_rule(rule: Rule) -> CompiledRule:
    return _compiled(rule, rule.kind)


@lru_cache(maxsize=1 << 13)
def _compiled(rule: Rule, kind: str) -> CompiledRule:
    """`kind` is here to be part of the key: a proof changes it."""
    made = (rule.right, *filter(is_on_values, rule.guards))
    left = list(filter(_has_row, matched_nodes(rule.left)))
    right = [node for root in made for node in matched_nodes(root) if _has_row(node)]
    reads, writes = (sorted(set(map(_table_name, nodes))) for nodes in (left, right))
    asks_about_poison = any("poison" in guard.name for guard in rule.guards)
    counts_uses = any(guard.name == "one-use" for guard in rule.guards)
    needs = list(dict.fromkeys(need for node in left for need in _needs(node)))
    text, question = _Compiler(rule).compile()
    return CompiledRule(
        text, rule.infers, asks_about_poison, reads, writes, needs, question, counts_uses
    )


def _has_row(node: Node) -> bool:
    return bool(node.args) and not is_computed(node)


def _table_name(node: Node) -> str:
    return f"view.{node.name}/{len(node.args)}" if node.kind == "view" else f"op.{node.name}"


def _table(node: Node) -> Table:
    return table_named(_table_name(node))


def _needs(node: Node) -> list[str]:
    """What the graph must hold for this node to match, as `census` spells it."""
    links = [
        f"{_head(node)} {position} {_head(arg)}"
        for position, arg in enumerate(node.args)
        if arg.kind != "variable"
    ]
    return links or [_head(node)]


def _head(node: Node) -> str:
    if not _has_row(node):
        return f"Const={number}" if (number := _indexed_literal(node)) else "Const"
    predicate = node.detail.head if node.detail and node.name in PREDICATES else None
    return _table(node).name + (f"={predicate}" if isinstance(predicate, int) else "")


def _indexed_literal(node: Node) -> str:
    """A small literal is matched as written, which an index can do."""
    number = {"true": "-1", "false": "0", "0.0": "0"}.get(node.name, node.name)
    is_small = node.kind == "literal" and number.lstrip("-").isdigit() and abs(int(number)) <= 127
    return number if is_small else ""


class _Compiler:
    def __init__(self, rule: Rule) -> None:
        self.rule, self.typing, self.query = rule, infer_types(rule), Query()
        self.stored: list[tuple[Shape, str]] = []  # types that the match binds
        self.spare_flags: list[str] = []  # flags that matched nodes have beyond the pattern's
        self.pending: list[tuple[Node, str]] = []  # matched numbers that must equal a computation
        self.twins: list[str] = []  # facts that make two variables one
        self.pending_details: list[tuple[Node, str]] = []
        self.classes: dict[Node, str] = {}  # of the matched operations

    def compile(self) -> tuple[str, str]:
        """The rule, and the one that puts its questions."""
        rule, query = self.rule, self.query
        root = self.match(rule.left)
        for fact in self.twins:
            query.require(fact)
        self.check_types()
        for node, number in self.pending:
            query.require(f"(= {number} {self.number(node)})")
        for node, number in self.pending_details:
            query.require(f"(= {number} {self.detail(node)})")
        for guard in rule.guards:
            if not is_on_values(guard):
                self.guard(guard)
        if rule.infers == HOLDS:
            query.require(f"(asked {root})")
        question = self.question(root)
        if rule.infers == HOLDS:
            action = f"(holds {root})"
        elif rule.infers:
            action = (
                f"(set ({rule.infers} {root}) {stored_bound(rule.infers, self.number(rule.right))})"
            )
            query.require(f"(<= {self.arithmetic(rule.left).width} 64)")
        elif rule.kind != "equality":
            action = f"(edge {root} {self.build(rule.right)} 1)"
        elif self.spare_flags:
            spare = self.spare_flags[0]
            for flags in self.spare_flags[1:]:
                spare = f"(| {spare} {flags})"
            action = f"(edge {root} {self.build(rule.right)} (min {spare} 1))"
        else:
            action = f"(union {root} {self.build(rule.right)})"
        return f"({query.text()}) ({action})", question

    def question(self, root: str) -> str:
        """A rule that adds each guard on values to the graph, where it may be shown to hold.

        A test that has joined `true` can no longer be matched, so it is found again by a key.
        """
        actions, answers = [], []
        for index, guard in enumerate(self.rule.guards):
            if is_on_values(guard):
                key, test = root, f"test_{index}"
                for node in guard.walk():
                    if node.kind in ("variable", "named"):
                        key = f"(key 0 {_class_name(node)} {key})"
                    for name in node.detail.variables() if node.detail else ():
                        key = f"(key d_{name} {root} {key})"
                noted = f"(question {key} {int(self.rule.digest[:12], 16) + index} {test})"
                actions.append(f"(let {test} {self.build(guard)}) (asked {test}) {noted}")
                answers += [noted, f"(holds {test})"]
            elif guard.name == "one-use":
                part = self.classes.get(guard.args[0]) or _class_name(guard.args[0])
                actions.append(f"(set (uses {part}) 1)")  # what rules have made has no count yet
                answers.append(f"(= (uses {part}) 1)")
        text = f"({self.query.text()}) ({' '.join(actions)})" if actions else ""
        for fact in answers:
            self.query.require(fact)
        return text

    def match(self, node: Node) -> str:
        query, shape = self.query, self.typing.shapes[node]
        if node.kind == "variable":
            return _class_name(node)
        if node.kind == "named":
            name = _class_name(node)
            self.stored.append((shape, f"t{name}"))
            query.require(f"(= {name} (Const t{name} n{name}))")
            return name
        result, type = query.fresh("e"), query.fresh("t")
        self.stored.append((shape, type))
        self.classes[node] = result
        if is_computed(node):
            if not (number := _indexed_literal(node)):
                number = query.fresh("n")
                self.pending.append((node, number))
            query.require(f"(= {result} (Const {type} {number}))")
            return result
        table, operand_type, flags = _table(node), query.fresh("s"), query.fresh("f")
        self.stored.append(
            (self.typing.shapes[node.args[0]], operand_type if table.operand_type else type)
        )
        detail = ""
        if node.detail and node.detail.args:
            detail = query.fresh("p")
            self.pending_details.append((node, detail))
        elif node.detail:
            detail = self.detail(node)
        args = [self.match(arg) for arg in node.args]
        for index, arg in enumerate(args):
            if arg in args[:index]:
                # egglog 13.2 reads deleted rows when one atom has the same variable twice.
                args[index] = twin = query.fresh("e")
                self.twins += [f"(= {arg} (ordering-{end} {arg} {twin}))" for end in ("min", "max")]
        query.require(f"(= {result} {table.row(type, operand_type, flags, detail, *args)})")
        if node.flags:
            query.require(f"(= (& {flags} {node.flags}) {node.flags})")
        if table.flags:
            self.spare_flags.append(f"(^ {flags} {node.flags})" if node.flags else flags)
        return result

    def source(self, slot: Slot) -> str | None:
        """A matched type that holds this scalar or lane count."""
        root = slot.find()
        return next((n for shape, n in self.stored if root in shape.find()), None)

    def scalar(self, shape: Shape) -> str:
        """A packed type whose scalar part is right."""
        slot = shape.scalar.find()
        if slot.size is not None and slot.kind:
            exponent = _EXPONENT_BITS[slot.size] if slot.kind == "float" else 0
            return str(P.pack_scalar(slot.kind, slot.size, exponent))
        if (source := self.source(slot)) is None:
            raise self.rule.place.error("the type of a lane index or inserted field is not known")
        return source

    def lanes(self, shape: Shape) -> str:
        source = self.source(shape.lanes)
        return self.query.name(f"(& {source} {P.LANES_MASK})") if source else "0"

    def type(self, node: Node) -> str:
        shape = self.typing.shapes[node].find()
        for stored, name in self.stored:
            if stored.find() == shape:
                return name
        scalar, source = self.scalar(shape), self.source(shape.lanes)
        rest = (
            f"(& {source} {~P.SCALAR_MASK})"
            if source
            else f"(& {self.stored[0][1]} {P.SLICE_MASK})"
        )
        scalar = scalar if scalar.isdigit() else f"(& {scalar} {P.SCALAR_MASK})"
        return f"(| {rest} {scalar})"

    def check_types(self) -> None:
        require = self.query.require
        for part, mask in ((0, P.SCALAR_MASK), (1, P.LANES_MASK)):
            seen: set[Slot] = set()
            for shape, name in self.stored:
                slot, root = shape[part], shape[part].find()
                assert slot.left
                group, kind, size = slot.left
                if group in seen:
                    continue
                seen.add(group)
                first = self.source(root)
                if root.size is not None and size is None:
                    wanted = self.scalar(shape) if part == 0 else root.size << P.LANES_SHIFT
                    require(f"(= (& {name} {mask}) {wanted})")
                elif first != name and root.size is None:
                    require(f"(= (& (^ {name} {first}) {mask}) 0)")
                elif root.kind and not kind:
                    require(f"(= (& {name} {P.KIND_MASK}) {P.KINDS[root.kind] << P.KIND_SHIFT})")
        given = {(r.name, r.first.find(), r.second.find()) for r in self.typing.given}
        for relation in self.typing.needed:
            if (relation.name, relation.first.find(), relation.second.find()) not in given:
                self.check_relation(relation)

    def check_relation(self, relation: Relation) -> None:
        require, first, second = self.query.require, relation.first, relation.second
        if relation.name == "selects":
            if first.lanes.find() is not second.lanes.find():
                a, b = self.lanes(first), self.lanes(second)
                require(f"(guard (or (bool-= {a} 0) (bool-= {a} {b})))")
            return
        if relation.name == "vector":
            require(f"(!= {self.lanes(first)} 0)")
            return
        a, b = (Arithmetic(self.query, self.scalar(shape)).width for shape in (first, second))
        if relation.name in ("bitcast", "reshape"):
            for shape in (first, second):
                require(
                    f"(< (& {self.scalar(shape)} {P.KIND_MASK}) {P.KINDS['ptr'] << P.KIND_SHIFT})"
                )
        if relation.name == "reshape":
            m, n = self.lanes(first), self.lanes(second)
            require(f"(!= {m} {n})")
            a, b = (f"(* {w} (max (>> {c} {P.LANES_SHIFT}) 1))" for w, c in ((a, m), (b, n)))
        checks = {"narrower": f"(< {a} {b})", "unit": f"(= (& {a} 15) 0)"}
        require(checks.get(relation.name, f"(= {a} {b})"))

    def arithmetic(self, node: Node) -> Arithmetic:
        return Arithmetic(self.query, self.scalar(self.typing.shapes[node]))

    def detail(self, node: Node) -> str:
        return predicate_expression(self.query, node.name, node.detail) if node.detail else ""

    def number(self, node: Node) -> str:
        if node.kind == "named":
            return f"n{_class_name(node)}"
        arithmetic = self.arithmetic(node)
        if node.kind == "literal":
            return arithmetic.literal(node.name)
        if node.name == "width":
            return arithmetic.wrap(self.arithmetic(node.args[0]).width, any_width=True)
        if node.kind == "query":
            stored = self.query.name(f"({node.name} {_class_name(node.args[0])})")
            return self.query.name(stored_bound(node.name, stored))
        args = [self.number(arg) for arg in node.args]
        if table_of(node.name).operand_type:
            return arithmetic.convert(node.name, self.arithmetic(node.args[0]), args[0])
        return arithmetic.apply(node.name, *args)

    def test(self, node: Node) -> str:
        if node.kind == "literal":
            return "false" if node.name == "false" else "true"
        if node.name in TESTS:
            a, b = map(self.number, node.args)
            return self.arithmetic(node.args[0]).test(node.name, self.detail(node), a, b)
        return f"({node.name} {self.test(node.args[0])} {self.test(node.args[1])})"

    def guard(self, node: Node) -> None:
        if node.kind != "property":
            self.query.require(f"(guard {self.test(node)})")
            return
        first, last = _class_name(node.args[0]), _class_name(node.args[-1])
        if node.name in ("defined", "constant"):
            self.query.require(f"({node.name} {first})")
        elif node.name.endswith("poison"):
            may = f"(>> {self.query.name(f'(poison {first})')} {POISON_SOURCES + 1})"
            must = f"(& {self.query.name(f'(poison {last})')} {(1 << POISON_SOURCES) - 1})"
            unexplained = may if node.name == "never-poison" else f"(& {may} (not-i64 {must}))"
            self.query.require(f"(= {unexplained} 0)")

    def build(self, node: Node) -> str:
        if node.kind in ("variable", "named"):
            return _class_name(node)
        if is_computed(node):
            return f"(Const {self.type(node)} {self.number(node)})"
        table = _table(node)
        operand_type = self.type(node.args[0]) if table.operand_type else ""
        args = map(self.build, node.args)
        return table.row(self.type(node), operand_type, str(node.flags), self.detail(node), *args)


def _class_name(node: Node) -> str:
    return "v_" + node.name.replace("'", ".")
