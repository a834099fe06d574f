"""The dominator tree of the reachable blocks, and the edits that keep it current."""

from __future__ import annotations

from functools import cached_property

from eqsel.ir.flow.cfg import Cfg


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

    def nearest_common(self, a: str, b: str) -> str:
        """The lowest block that dominates both. An unreachable block yields to the other."""
        if a not in self.idom:
            return b
        while not self.dominates(a, b):
            a = self.idom[a] or a
        return a

    def attach(self, block: str, parent: str) -> None:
        """Make `parent` the immediate dominator of `block`, which may be new."""
        self.__dict__.pop("_spans", None)
        if old := self.idom.get(block):
            self.children[old].remove(block)
        self.idom[block] = parent
        self.children[parent].append(block)
        self.children.setdefault(block, [])

    def split(self, head: str, tail: str) -> None:
        """Follow the cutting of `head` in two: `tail` takes over all that it dominated."""
        self.children[tail], self.children[head] = self.children[head], []
        self.idom.update(dict.fromkeys(self.children[tail], tail))
        self.attach(tail, head)

    def remove(self, block: str) -> None:
        """Drop a block; its immediate dominator adopts its children."""
        self.__dict__.pop("_spans", None)
        parent, orphans = self.idom.pop(block), self.children.pop(block)
        assert parent is not None, "the entry cannot be removed"
        self.children[parent].remove(block)
        self.children[parent] += orphans
        self.idom.update(dict.fromkeys(orphans, parent))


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
