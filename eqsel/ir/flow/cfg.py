"""The control-flow graph of a function, by block name."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple, TypeVar

from eqsel.ir.text.module import Function

_Node = TypeVar("_Node")


def reverse_postorder(start: _Node, successors: Callable[[_Node], Iterable[_Node]]) -> list[_Node]:
    finished, seen = [], {start}
    stack = [(start, iter(successors(start)))]
    while stack:
        for successor in stack[-1][1]:
            if successor not in seen:
                seen.add(successor)
                stack.append((successor, iter(successors(successor))))
                break
        else:
            finished.append(stack.pop()[0])
    return finished[::-1]


class BareBlock(NamedTuple):
    name: str
    successors: list[str]


class Cfg:
    """Every block is a key of both maps, reachable or not. Parallel edges are listed once."""

    def __init__(self, function: Function | list[BareBlock]) -> None:
        blocks = function if isinstance(function, list) else function.blocks
        self.entry = blocks[0].name
        self.successors = {block.name: list(dict.fromkeys(block.successors)) for block in blocks}
        self.predecessors: dict[str, list[str]] = {name: [] for name in self.successors}
        for name, successors in self.successors.items():
            for successor in successors:
                self.predecessors[successor].append(name)

    @cached_property
    def order(self) -> list[str]:
        """The reachable blocks in reverse postorder."""
        return reverse_postorder(self.entry, self.successors.__getitem__)

    def connect(self, block: str, successors: Iterable[str]) -> None:
        """Give a block these successors. Blocks not seen before are added."""
        self.__dict__.pop("order", None)
        for old in self.successors.get(block, ()):
            self.predecessors[old].remove(block)
        self.successors[block] = list(dict.fromkeys(successors))
        self.predecessors.setdefault(block, [])
        for new in self.successors[block]:
            self.successors.setdefault(new, [])
            self.predecessors.setdefault(new, []).append(block)
