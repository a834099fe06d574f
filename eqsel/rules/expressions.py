"""Forms to pattern nodes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from eqsel.errors import near_names
from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.rules.pattern import (
    BOUNDS,
    FLOAT_LITERAL,
    PREDICATE_FUNCTIONS,
    PROPERTIES,
    Detail,
    Node,
)
from eqsel.rules.sexpr import Sexpr

# `reshape` is a bitcast that changes the number of lanes; `bitcast` keeps it.
ARITY = {name: op.arity for name, op in OPERATORS.items() if "with." not in name} | {"reshape": 1}
del ARITY["insertvalue"]
WITH_DETAIL = ("icmp", "fcmp", "is.fpclass", "shufflevector", "extractvalue")
# What can be worked out while matching, when all its operands are constants.
COMPUTABLE = frozenset(
    [
        *("add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "and", "or", "xor", "abs"),
        *("shl", "lshr", "ashr", "smin", "smax", "umin", "umax", "ctlz", "cttz"),
        *("zext", "sext", "trunc", "bitcast", "fneg", "fabs", "icmp", "fcmp"),
        *("sitofp", "uitofp", "fptosi", "fptoui", "fpext", "fptrunc"),
        *("uadd.overflow", "usub.overflow", "sadd.overflow", "ssub.overflow"),
    ]
)
_LITERAL = re.compile(r"-?\d{1,40}|true|false|INT_MIN|INT_MAX", re.ASCII)
_NAME = re.compile(r"[A-Za-z][\w'-]*", re.ASCII)
_PINNED = re.compile(r"i[1-9]\d{0,2}|int|half|float|double|floating|ptr", re.ASCII)


class Definition(NamedTuple):
    parameters: tuple[str, ...]
    body: Sexpr
    is_view: bool

    @property
    def text(self) -> str:
        return f"({' '.join(self.parameters)}) {self.body}"


def expand(form: Sexpr, definitions: Mapping[str, Definition]) -> Sexpr:
    """Write out every macro. Bodies are already expanded, so none can call itself."""
    if form.word:
        return form
    items = tuple([expand(item, definitions) for item in form.items])
    macro = definitions.get(form.head)
    if macro is None or macro.is_view:
        return Sexpr(form.place, "", items)
    _check_count(form, len(items) - 1, len(macro.parameters))
    bindings = dict(zip(macro.parameters, items[1:], strict=True))
    written = macro.body.moved(form.place).substitute(bindings)
    written.check_size()
    return written


def _check_count(form: Sexpr, given: int, wanted: int) -> None:
    if given != wanted:
        plural = "s" * (wanted != 1)
        raise form.place.error(f"'{form.head}' takes {wanted} operand{plural}, not {given}")


def parse_node(
    form: Sexpr, definitions: Mapping[str, Definition], bound: Mapping[str, Node] | None = None
) -> Node:
    if form.word:
        return bound[form.word] if bound and form.word in bound else _parse_word(form)
    head, rest = form.head, form.items[1:]
    if not head:
        raise form.place.error("expected an operator's name after '('")
    if head == "the":
        _check_count(form, len(rest), 2)
        if not _PINNED.fullmatch(rest[0].word):
            raise rest[0].place.error("expected a type such as i8, int, float or floating")
        node = parse_node(rest[1], definitions, bound)
        if node.pinned not in ("", rest[0].word):
            raise form.place.error(f"this is already given the type {node.pinned}")
        node.pinned = rest[0].word
        return node
    if head == "typed":
        _check_count(form, len(rest), 2)
        if _parse_word(rest[0]).kind != "variable":
            raise rest[0].place.error("expected a name for the type")
        node = parse_node(rest[1], definitions, bound)
        node.type_name = rest[0].word
        return node
    if head == "like":
        _check_count(form, len(rest), 2)
        model, node = (parse_node(item, definitions, bound) for item in rest)
        if model.kind not in ("variable", "named"):
            raise rest[0].place.error("expected the variable whose type is meant")
        node.typed_like = model
        return node
    if head in ARITY:
        return _parse_operator(form, definitions, bound)
    known = {"width": 1, **dict.fromkeys(BOUNDS, 1), **PROPERTIES}
    if head not in known and head not in definitions:
        hint = near_names(head, [*ARITY, *known, *definitions])
        raise form.items[0].place.error(f"unknown operator '{head}'; {hint}")
    args = tuple(parse_node(item, definitions, bound) for item in rest)
    if head in known:
        _check_count(form, len(args), known[head])
        if head != "one-use" and any(arg.kind not in ("variable", "named") for arg in args):
            raise form.place.error(f"'{head}' applies to variables only")
        is_query = head not in PROPERTIES
        return Node(
            "query" if is_query else "property", head, form.place, args, is_constant=is_query
        )
    view = definitions[head]
    _check_count(form, len(args), len(view.parameters))
    bindings = dict(zip(view.parameters, args, strict=True))
    meaning = parse_node(view.body.moved(form.place), definitions, bindings)
    return Node("view", head, form.place, args, meaning=meaning)


def _parse_word(form: Sexpr) -> Node:
    word = form.word
    if _LITERAL.fullmatch(word) and word[-1].isdigit() and not -(1 << 63) <= int(word) < 1 << 63:
        raise form.place.error(f"'{word}' does not fit in 64 bits")
    if _LITERAL.fullmatch(word) or FLOAT_LITERAL.fullmatch(word):
        return Node("literal", word, form.place, is_constant=True)
    if not _NAME.fullmatch(word):
        raise form.place.error(f"'{word}' is neither a name nor a literal that rules can use")
    if word[0].isupper():
        return Node("named", word, form.place, is_constant=True)
    return Node("variable", word, form.place)


def _parse_operator(
    form: Sexpr, definitions: Mapping[str, Definition], bound: Mapping[str, Node] | None
) -> Node:
    op, rest = form.head, [item for item in form.items[1:] if item.word != "_"]
    flags, detail = 0, None
    while rest and rest[0].word in F.FLAGS:
        flag = rest.pop(0)
        if op not in OPERATORS or not OPERATORS[op].flags & F.FLAGS[flag.word]:
            raise flag.place.error(f"'{op}' cannot carry the flag '{flag.word}'")
        flags |= F.FLAGS[flag.word]
    if op in WITH_DETAIL:
        if len(rest) == ARITY[op]:
            what = "a predicate" if op in F.PREDICATES else "a mask or index"
            raise form.place.error(f"'{op}' takes {what} before its operands")
        detail = _parse_detail(op, rest.pop(0)) if rest else None
    _check_count(form, len(rest), ARITY[op])
    args = tuple(parse_node(item, definitions, bound) for item in rest)
    constant = op in COMPUTABLE and not flags and all(arg.is_constant for arg in args)
    return Node("operator", op, form.place, args, flags, detail, is_constant=constant)


def _parse_detail(op: str, form: Sexpr) -> Detail:
    names = F.PREDICATES.get(op, {})
    if form.word in names:
        return Detail(names[form.word])
    if (
        op == "is.fpclass"
        and re.fullmatch(r"\d{1,4}", form.word, re.ASCII)
        and int(form.word) < 1024
    ):
        return Detail(int(form.word))
    # One letter, so that a misspelt predicate cannot pass for a variable.
    if re.fullmatch(r"[a-z][0-9]?", form.word):
        return Detail(form.word)
    if names and form.head in PREDICATE_FUNCTIONS:
        _check_count(form, len(form.items) - 1, PREDICATE_FUNCTIONS[form.head])
        return Detail(form.head, tuple(_parse_detail(op, item) for item in form.items[1:]))
    if names:
        raise form.place.error(f"unknown predicate '{form}'; {near_names(str(form), names)}")
    raise form.place.error(f"expected a one-letter variable for the mask or index of '{op}'")
