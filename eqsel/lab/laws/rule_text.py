"""A rewrite as a statement in a rule file, and its mirror images as a family."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from itertools import chain, count
from typing import NamedTuple

from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, inputs_of, postorder, transform, variable
from eqsel.ir.text.constants import float_value
from eqsel.ir.types import Type, signed
from eqsel.lab.laws.reduce import Rewrite

_WORD = re.compile(r"[^\s()]+")
_TURNED = "smin smax umin umax slt sgt sle sge ult ugt ule uge INT_MIN INT_MAX"
_RESIGNED = "smin umin smax umax slt ult sle ule sgt ugt sge uge sext zext nsw nuw ashr lshr"
_COLUMNS = {
    **dict.fromkeys(F.ICMP, "pred"),
    **dict.fromkeys(F.FLAGS, "flag"),
    **dict.fromkeys(("INT_MIN", "INT_MAX"), "end"),
}
_LANDMARKS = ("INT_", "(top-bit", "(width")  # inputs that stand for a constant of any width


class Statement(NamedTuple):
    parts: tuple[str, ...]  # the left side, the right side, and the guards on values and constants
    conditions: tuple[str, ...] = ()  # on poison and widths, which are the same in a mirror image
    family: str = ""
    name: str = "found"

    def text(self) -> str:
        left, right, *guards = *self.parts, *self.conditions
        lines = [f"(rewrite {self.name}", left, right, " ".join([":when", *guards]) * bool(guards)]
        return "\n  ".join(filter(None, [*lines, self.family])) + ")"

    def pinned(self, name: str, type: object) -> Statement:
        left = re.sub(rf"(?<= ){name}(?=[ )])", f"(the {type} {name})", self.parts[0], count=1)
        return self._replace(parts=(left, *self.parts[1:]))

    def translated(self, words: Mapping[str, str]) -> Statement:
        parts = (_WORD.sub(lambda word: words.get(word[0], word[0]), part) for part in self.parts)
        return self._replace(parts=tuple(parts))

    def as_family(self, images: Sequence[Mapping[str, str]]) -> Statement:
        """With a column of a `:for` clause for each word that varies."""
        words = dict.fromkeys(_WORD.findall(" ".join(self.parts)))
        varying = [word for word in words if any(word in image for image in images)]
        columns = {word: f"{_COLUMNS.get(word, 'op')}{n}" for n, word in enumerate(varying, 1)}
        rows = (" ".join(image.get(word, word) for word in varying) for image in ({}, *images))
        clause = f":for ({' '.join(columns.values())}) ({' '.join(f'({row})' for row in rows)})"
        return self.translated(columns)._replace(family=clause if varying else "")


def mirrors() -> list[list[dict[str, str]]]:
    """Ways to turn the order round, to take the other signedness, and to do both."""
    turned, resigned, steps = (
        {word: words[index ^ 1] for index, word in enumerate(words)}
        for words in map(str.split, (_TURNED, _RESIGNED, "add sub"))
    )
    both = {word: turned.get(other, other) for word, other in resigned.items()}
    return [[turned, turned | steps], [resigned], [both, both | steps]]


def title(root: Term) -> str:
    """Such as `select-of-add`."""
    operands = [arg.op for arg in reversed(root.args) if arg.args]
    return "-of-".join([root.op, *operands[:1]]).replace(".", "-")


def with_letters(rewrite: Rewrite, prefix: str = "") -> Rewrite:
    """Conditions are c, d, e..., and other inputs x, y, z..."""
    letters = {
        is_bool: chain(first, (f"{first[0]}{number}" for number in count(1)))
        for is_bool, first in ((True, "cdef"), (False, "xyzwab"))
    }
    return rewrite.with_terms(
        {
            term: variable(
                prefix + next(letters[term.type.is_bool]), term.type, term.detail.noundef
            )
            for term in rewrite.inputs
        }
    )


def state(rewrite: Rewrite, is_exact: bool = False) -> Statement:
    """For any types, or for its own. Each input carries the text that stands for it."""
    masks: dict[object, str] = {}

    def with_mask_named(term: Term) -> Term:
        if term.op not in ("shufflevector", "extractvalue"):
            return term
        name = masks.setdefault(term.detail, f"m{(len(masks) + 1) % 10}")
        return Term(term.op, term.type, term.args, term.flags, name)

    left, *others = terms = transform(rewrite.terms, with_mask_named)
    leaves = {t.detail.name: t.type for t in inputs_of([left]) if _is_typed(t)}
    pins = {t.type: f"the {t.type.scalar}" for t in postorder(terms) if not t.type.fields}
    likes = pins | {type: f"like {name}" for name, type in reversed(leaves.items())}
    pattern = _write(left, pins if is_exact else {}, typed=not is_exact)
    statement = Statement((pattern, *(_write(term, likes) for term in others)))
    for name, type in leaves.items():
        is_pinned = type.kind in ("int", "float") and (is_exact or type.is_bool)
        if is_pinned and f"(select {name} " not in pattern:
            statement = statement.pinned(name, type.scalar)
    return statement


def _literal(number: Term) -> str:
    type, word = number.type.scalar, number.detail[0]
    if type.kind == "ptr":
        return "null"
    if type.kind == "int":
        return str(signed(word, type.bits)) if type.bits > 1 else ("false", "true")[word]
    if math.isnan(value := float_value(type, word)):
        return f"(the {type} (bitcast (the i{type.bits} {signed(word, type.bits)})))"
    return repr(value)


def _write(term: Term, models: Mapping[Type, str], typed: bool = True) -> str:
    """`models` says how to give a type to a conversion, unless its place has `typed` it already."""
    if not term.args:
        return _literal(term) if term.op == "const" else str(term.detail.name)
    shape, args = OPERATORS[term.op].shape, term.args
    if term.op == "xor" and args[1].splat == term.type.mask:
        return f"(not {_write(args[0], models, typed)})"
    if term.op == "sub" and args[0].splat == 0 and not term.flags:
        return f"(neg {_write(args[1], models, typed)})"
    if tested := _power_of_two(term):
        return f"(power-of-two {_write(tested, models, False)})"
    reshapes = term.op == "bitcast" and term.type.lanes != args[0].type.lanes
    words = ["reshape" if reshapes else term.op, *F.flag_names(term.flags)]
    if term.detail is not None and term.op != "freeze":
        words.append(F.PREDICATE_NAMES.get(term.op, {}).get(term.detail, str(term.detail)))
    converts = shape == "convert" or term.op == "bitcast"
    known = not converts and ((typed and shape != "test") or any(map(_is_typed, args[-2:])))
    for arg in args:
        needs_type = converts and not arg.args and not _is_typed(arg) and not arg.type.is_bool
        text = _write(arg, models, known)
        words.append(_with_type(text, arg.type, models) if needs_type else text)
    if term.op.endswith("element") and args[-1].op == "const":
        words[-1] = f"(the {args[-1].type} {words[-1]})"
    text = f"({' '.join(words)})"
    return _with_type(text, term.type, models) if reshapes or (converts and not typed) else text


def _is_typed(term: Term) -> bool:
    if term.op == "input":
        return not term.detail.name.startswith(_LANDMARKS)
    return bool(term.args) and OPERATORS[term.op].shape == "same" and any(map(_is_typed, term.args))


def _with_type(text: str, type: Type, models: Mapping[Type, str]) -> str:
    return f"({models[type]} {text})" if type in models else text


def _power_of_two(term: Term) -> Term | None:
    """The x of `x != 0 and x & (x - 1) == 0`."""
    if term.op != "and" or [arg.detail for arg in term.args] != [F.ICMP["ne"], F.ICMP["eq"]]:
        return None
    (x, zero), (masked, other_zero) = (arg.args for arg in term.args)
    if masked.op != "and" or masked.args[0] is not x or masked.args[1].op != "sub":
        return None
    same, one = masked.args[1].args
    return x if same is x and (zero.splat, other_zero.splat, one.splat) == (0, 0, 1) else None
