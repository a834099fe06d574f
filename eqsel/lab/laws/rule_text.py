"""Terms as the text of a rule, and one rule's mirror images as a family."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term
from eqsel.ir.types import Type, signed
from eqsel.rules.instances import literal_value
from eqsel.rules.pattern import FLOAT_LITERALS

_WORD = re.compile(r"[^\s()]+")
_TURNED = "smin smax umin umax slt sgt sle sge ult ugt ule uge INT_MIN INT_MAX"
_RESIGNED = "smin umin smax umax slt ult sle ule sgt ugt sge uge sext zext nsw nuw ashr lshr"
_COLUMNS = {
    **dict.fromkeys(F.ICMP, "pred"),
    **dict.fromkeys(F.FLAGS, "flag"),
    **dict.fromkeys(("INT_MIN", "INT_MAX"), "end"),
}


def float_literal(number: Term) -> str | None:
    return next((t for t in FLOAT_LITERALS if literal_value(t, number.type) == number.splat), None)


def write(term: Term, models: Mapping[Type, str], typed: bool = True) -> str:
    """`models` says how to give a type to a conversion, unless its place has `typed` it already."""
    if term.op == "input":
        return str(term.detail.name)
    if term.op == "const":
        if term.type.is_bool:
            return "true" if term.splat else "false"
        is_float = term.type.kind == "float"
        return str(float_literal(term) if is_float else signed(term.detail[0], term.type.bits))
    shape, args = OPERATORS[term.op].shape, term.args
    if term.op == "xor" and args[1].splat == term.type.mask:
        return f"(not {write(args[0], models, typed)})"
    if term.op == "sub" and args[0].splat == 0 and not term.flags:
        return f"(neg {write(args[1], models, typed)})"
    if tested := _power_of_two(term):
        return f"(power-of-two {write(tested, models, False)})"
    words = [term.op, *F.flag_names(term.flags)]
    if term.detail is not None:
        words.append(F.PREDICATE_NAMES.get(term.op, {}).get(term.detail, str(term.detail)))
    converts = shape == "convert" or term.op == "bitcast"
    known = not converts and ((typed and shape != "test") or any(map(_is_typed, args[-2:])))
    for arg in args:
        needs_type = converts and not arg.args and not _is_typed(arg) and not arg.type.is_bool
        text = write(arg, models, known)
        words.append(_with_type(text, arg.type, models) if needs_type else text)
    text = f"({' '.join(words)})"
    return _with_type(text, term.type, models) if converts and not typed else text


def _is_typed(term: Term) -> bool:
    if term.op == "input":
        return not term.detail.name.startswith(("INT_", "(top-bit", "(width"))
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


def _swapping(pairs: str) -> dict[str, str]:
    words = pairs.split()
    return {word: words[index ^ 1] for index, word in enumerate(words)}


def mirrors() -> list[list[dict[str, str]]]:
    """Ways to turn the order round, to take the other signedness, and to do both."""
    turned, resigned, steps = map(_swapping, (_TURNED, _RESIGNED, "add sub"))
    both = {word: turned.get(other, other) for word, other in resigned.items()}
    return [[turned, turned | steps], [resigned], [both, both | steps]]


def translate(text: str, words: Mapping[str, str]) -> str:
    return _WORD.sub(lambda match: words.get(match[0], match[0]), text)


def as_family(parts: Sequence[str], images: Sequence[Mapping[str, str]]) -> tuple[list[str], str]:
    """`parts` with a column's name for each word that varies, and the `:for` clause."""
    words = dict.fromkeys(_WORD.findall(" ".join(parts)))
    varying = [word for word in words if any(image.get(word, word) != word for image in images)]
    columns = {word: f"{_COLUMNS.get(word, 'op')}{n}" for n, word in enumerate(varying, 1)}
    rows = (" ".join(image.get(word, word) for word in varying) for image in ({}, *images))
    clause = f":for ({' '.join(columns.values())}) ({' '.join(f'({row})' for row in rows)})"
    return [translate(part, columns) for part in parts], clause if varying else ""
