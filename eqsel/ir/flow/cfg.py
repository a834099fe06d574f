"""The control-flow graph of a function, by block name, and its dominator tree."""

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


class Dominators:
    def __init__(self, cfg: Cfg) -> None:
        self.idom = _immediate_dominators(cfg)
        self.children: dict[str, list[str]] = {block: [] for block in self.idom}
        self._entry = cfg.entry
        for block, parent in self.idom.items():
            if parent is not None:
                self.children[parent].append(block)

    @cached_property
    def _spans(self) -> dict[str, tuple[int, int]]:
        """The first and last preorder number in each block's subtree."""
        preorder, stack = [], [self._entry]
        while stack:
            preorder.append(stack.pop())
            stack += self.children[preorder[-1]]
        spans: dict[str, tuple[int, int]] = {}
        for number in reversed(range(len(preorder))):
            children = self.children[preorder[number]]
            spans[preorder[number]] = number, spans[children[0]][1] if children else number
        return spans

    def dominates(self, a: str, b: str) -> bool:
        """Whether every path from the entry to `b` visits `a`: true if no path reaches `b`."""
        spans = self._spans
        return b not in spans or (a in spans and spans[a][0] <= spans[b][0] <= spans[a][1])


def _immediate_dominators(cfg: Cfg) -> dict[str, str | None]:
    """Cooper, Harvey and Kennedy's iteration over reverse postorder numbers."""
    order = cfg.order
    number = {block: index for index, block in enumerate(order)}
    sources = [[number[p] for p in cfg.predecessors[block] if p in number] for block in order]
    parent = [0] + [-1] * (len(order) - 1)
    changed = True
    while changed:
        changed = False
        for block in range(1, len(order)):
            common = -1
            for other in sources[block]:
                if parent[other] < 0:
                    continue
                while common >= 0 and common != other:
                    if common > other:
                        common = parent[common]
                    else:
                        other = parent[other]
                common = other
            if parent[block] != common:
                parent[block], changed = common, True
    return {block: order[parent[index]] if index else None for index, block in enumerate(order)}
