"""Read the arguments of `range`, `!range` and `nofpclass`."""

from __future__ import annotations

from functools import reduce

from eqsel.ir.instructions import Attribute

ALL_CLASSES = 1023
_CLASSES = {
    **{"snan": 1, "qnan": 2, "ninf": 4, "nnorm": 8, "nsub": 16, "nzero": 32},
    **{"pzero": 64, "psub": 128, "pnorm": 256, "pinf": 512},
    **{"nan": 3, "inf": 516, "norm": 264, "sub": 144, "zero": 96, "all": ALL_CLASSES},
}
_MOST_DIGITS = 400


def range_attribute(node: str) -> Attribute:
    """The attribute that says what this `!range` node does."""
    return Attribute("range", node.removeprefix("distinct ")[2:-1])


def intervals(argument: str) -> list[tuple[int, int]]:
    """Each half-open interval of a range; none if its numbers are too long to read."""
    words = [part.split()[-1] for part in argument.split(", ")]
    if any(len(word) > _MOST_DIGITS for word in words):
        return []
    bounds = [int({"true": "1", "false": "0"}.get(word, word)) for word in words]
    return list(zip(bounds[::2], bounds[1::2], strict=True))


def class_mask(argument: str) -> int:
    """The classes that a `nofpclass` names, as `llvm.is.fpclass` numbers them."""
    return reduce(int.__or__, [_CLASSES[word] for word in argument.split()])
