"""Rules as people write them: the words of LLVM and of C, and notes on what they may not mean."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from eqsel.ir.flags import FLAGS
from eqsel.rules.pattern import Node, Rule, is_computed, matched_nodes
from eqsel.rules.sexpr import Sexpr

_SYNONYMS = {
    **dict.fromkeys(("UINT_MAX", "UMAX", "ALL_ONES"), "-1"),
    **dict.fromkeys(("UINT_MIN", "UMIN", "zeroinitializer"), "0"),
    **dict.fromkeys(("SINT_MIN", "SMIN", "SIGNED_MIN"), "INT_MIN"),
    **dict.fromkeys(("SINT_MAX", "SMAX", "SIGNED_MAX"), "INT_MAX"),
    **{"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"},
    **{"+inf": "inf", "INFINITY": "inf", "-INFINITY": "-inf"},
    **{f"UINT{bits}_MAX": str(2**bits - 1) for bits in (8, 16, 32)},
    **{f"INT{bits}_MAX": str(2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{f"INT{bits}_MIN": str(-(2 ** (bits - 1))) for bits in (8, 16, 32, 64)},
    "UINT64_MAX": "-1",
}
_INTEGER = re.compile(r"[-+]?(0x[\da-f]{1,32}|0b[01]{1,128}|[1-9]\d{0,39})", re.ASCII | re.I)
_FLOAT = re.compile(r"([-+]?(?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?)f?", re.ASCII | re.I)
_NO_WORD = re.compile(r"poison|undef|nan|\w+_(MIN|MAX|EPSILON)", re.I)
_CONSTANT = re.compile(r"C[A-Z]?\d*|.*(MASK|Mask|CONST|Const).*|[A-Z]\w*C")  # as in InstCombine
_VALUE = re.compile(r"[VXYZ]\d?|Cond|Op\d|[LR]HS|[TF]Val")


def respelled(form: Sexpr) -> Sexpr:
    """With each literal in the one spelling that the parser, and a rule's digest, go by."""
    place, word = form.place, _SYNONYMS.get(form.word, form.word)
    if not word:
        return form._replace(items=tuple(map(respelled, form.items)))
    if word in ("null", "NULL", "nullptr"):
        return Sexpr(place, "", tuple(Sexpr(place, each) for each in ("the", "ptr", "0")))
    if _INTEGER.fullmatch(word):
        number = int(word, 0)
        word = str(number - (1 << 64) if number >> 63 == 1 else number)
    elif decimal := _FLOAT.fullmatch(word):
        if math.isinf(value := float(decimal[1])):
            raise place.error(f"'{word}' is too large for a double")
        word = repr(value)
    return Sexpr(place, word)


def has_no_word(name: str) -> bool:
    return bool(_NO_WORD.fullmatch(name))


def meant_as_values(left: Node) -> dict[str, str]:
    """A pattern of constants alone is folded before any rule sees it, so its writer meant values.

    Gives the variable for each name that does not look like a constant's.
    """
    leaves = [node for node in left.walk() if node.kind in ("variable", "named")]
    names: dict[str, str] = {}
    if left.args and all(node.kind == "named" for node in leaves):
        for name in dict.fromkeys(node.name for node in leaves):
            variable = name.lower()
            while variable in (*names.values(), *FLAGS, "true", "false", "inf", "null"):
                variable += "'"
            if not _CONSTANT.fullmatch(name) and not has_no_word(name):
                names[name] = variable
    return names


def doubts(rule: Rule) -> Iterator[str]:
    """Why a rule that may well be proved does not do what it seems to."""
    if rule.converts:
        if not any(node.name in ("if", "select") and node.args for node in rule.left.walk()):
            yield (
                "it cannot fire in straight-line code: rules on memory see only the arms of a"
                " branch that has a profile, weights or --mispredict-rate, and count only where"
                " that branch changes"
            )
        return
    leaves = {node.name: node.kind for node in rule.left.walk() if not node.args}
    for name, kind in leaves.items():
        if kind != "literal" and has_no_word(name):
            matches = "any constant" if kind == "named" else "any value"
            yield f"rules have no word '{name}': here it is a plain name, and matches {matches}"
        elif kind == "named" and _VALUE.fullmatch(name):
            yield f"'{name}' matches only a constant; write '{name.lower()}' for any value"
    if rule.infers:
        return
    if "variable" not in leaves.values():
        yield "it cannot fire: its left side has only constants, which are folded first"
    if rule.left.outline == rule.right.outline and "(like " not in rule.text:
        yield "it changes nothing: its two sides are the same"
    widths = [int(node.pinned[1:]) for node in rule.nodes() if node.pinned[1:].isdigit()]
    computes = (is_computed(node) and node.args for node in matched_nodes(rule.right))
    if min(widths, default=0) > 64 and any(computes):
        yield "it cannot fire: constants of more than 64 bits are not computed while matching"
