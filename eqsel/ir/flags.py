"""Instruction flags and comparison predicates, both as bit sets."""

from __future__ import annotations

NUW, NSW, EXACT, DISJOINT, NNEG, SAMESIGN = (1 << bit for bit in range(6))
# The `i1 true` argument of abs, ctlz and cttz: their one awkward input gives poison.
EDGE = 1 << 6
REASSOC, NNAN, NINF, NSZ, ARCP, CONTRACT, AFN = (1 << bit for bit in range(7, 14))
RELAXED = REASSOC | ARCP | CONTRACT | AFN
FAST = RELAXED | NNAN | NINF | NSZ

FLAGS = {
    "nuw": NUW,
    "nsw": NSW,
    "exact": EXACT,
    "disjoint": DISJOINT,
    "nneg": NNEG,
    "samesign": SAMESIGN,
    "edge": EDGE,
    "reassoc": REASSOC,
    "nnan": NNAN,
    "ninf": NINF,
    "nsz": NSZ,
    "arcp": ARCP,
    "contract": CONTRACT,
    "afn": AFN,
}

# A predicate is the set of outcomes that make it true. The fourth bit says "signed" for icmp,
# and is the outcome "unordered" for fcmp.
EQUAL, GREATER, LESS, SIGNED, UNORDERED = 1, 2, 4, 8, 8

EQUALITIES = (EQUAL, LESS | GREATER)
ICMP = {
    "eq": EQUAL,
    "ne": LESS | GREATER,
    "ugt": GREATER,
    "uge": GREATER | EQUAL,
    "ult": LESS,
    "ule": LESS | EQUAL,
    "sgt": SIGNED | GREATER,
    "sge": SIGNED | GREATER | EQUAL,
    "slt": SIGNED | LESS,
    "sle": SIGNED | LESS | EQUAL,
}
_ORDERED = ("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord")
_UNORDERED = ("uno", "ueq", "ugt", "uge", "ult", "ule", "une", "true")
FCMP = {name: code for code, name in enumerate(_ORDERED + _UNORDERED)}
PREDICATES = {"icmp": ICMP, "fcmp": FCMP}
PREDICATE_NAMES = {
    op: {code: name for name, code in table.items()} for op, table in PREDICATES.items()
}


def flag_names(flags: int) -> list[str]:
    return [name for name, bit in FLAGS.items() if flags & bit]


def swapped(predicate: int) -> int:
    """The predicate that gives the same answer with the operands exchanged."""
    return predicate & 9 | (predicate & GREATER) << 1 | (predicate & LESS) >> 1


def inverse(op: str, predicate: int) -> int:
    """The predicate of `op` (icmp or fcmp) that gives the opposite answer."""
    return predicate ^ (7 if op == "icmp" else 15)
