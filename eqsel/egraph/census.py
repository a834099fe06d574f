"""What the graph holds between two iterations: how large each slice is, and what could match.

Declaring a rule to egglog and running it cost more than most matches do, so a rule waits until
the graph has everything that its left side needs. A *need* is a head (`op.add`, `op.icmp=4`,
`Const`, `Const=0`), or a head under another at some operand (`op.select 1 op.add`).
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import compress
from typing import Any

from eqsel.egraph.packing import SLICE_SHIFT
from eqsel.egraph.schema import Table

_Column = tuple[Any, ...]


@cache
def _parts(need: str) -> tuple[str, str, int, str, str]:
    """The table and the head, then the operand's position, table and head if there is one."""
    head, operand, inner = (*need.split(), "0", "")[:3]
    return head.partition("=")[0], head, int(operand), (inner or head).partition("=")[0], inner


class Census:
    """Of the nodes that rules can still match."""

    def __init__(self, graph: Any, tables: Mapping[str, Table]) -> None:
        self._number, self._tables = graph.value_to_i64, tables
        self._columns: dict[str, list[_Column]] = {}  # by head; a node's class comes last
        self._class_sets: dict[tuple[str, int], set[Any]] = {}
        self._has: dict[str, bool] = {}
        self._types: Counter[Any] = Counter()
        functions = graph.freeze().functions
        for name in ("Const", *tables):
            if rows := [row for row in functions[name].rows if not row.subsumed]:
                columns = list(zip(*[row.inputs for row in rows], strict=True))
                self._columns[name] = [*columns, tuple([row.output for row in rows])]
                self._types.update(columns[0] if name != "Const" else ())
        self.tables = set(self._columns)

    def sizes(self) -> Counter[int]:
        """The number of nodes in each slice."""
        sizes: Counter[int] = Counter()
        for type, count in self._types.items():
            sizes[self._number(type) >> SLICE_SHIFT] += count
        return sizes

    def types_in(self, slices: Iterable[int]) -> list[int]:
        wanted = set(slices)
        return [code for code in map(self._number, self._types) if code >> SLICE_SHIFT in wanted]

    def has(self, need: str) -> bool:
        table, head, operand, inner_table, inner = _parts(need)
        if table not in self._columns or inner_table not in self._columns:
            return False
        if not inner:
            return bool(self._nodes(head))
        found = self._has.get(need)
        if found is None:
            operands = self._classes(head, operand - self._tables[table].arity - 1)
            found = self._has[need] = not operands.isdisjoint(self._classes(inner, -1))
        return found

    def _classes(self, head: str, column: int) -> set[Any]:
        if (head, column) not in self._class_sets:
            columns = self._nodes(head)
            self._class_sets[head, column] = set(columns[column] if columns else ())
        return self._class_sets[head, column]

    def _nodes(self, head: str) -> list[_Column]:
        name, _, detail = head.partition("=")
        if head not in self._columns and name in self._columns:
            columns = self._columns[name]
            place = 1 if name == "Const" else -self._tables[name].arity - 2
            wanted = int(detail)
            fits = [number == wanted for number in map(self._number, columns[place])]
            self._columns[head] = [tuple(compress(each, fits)) for each in columns if any(fits)]
        return self._columns.get(head, [])


class Needs:
    """The needs of many rules as a tree, so that one need that fails puts all below it to sleep."""

    def __init__(self, needs: Mapping[int, Sequence[str]]) -> None:
        self._met = [rule for rule, own in needs.items() if not own]
        self._rest: dict[str, dict[int, Sequence[str]]] = {}
        for rule, own in needs.items():
            if own:
                self._rest.setdefault(own[0], {})[rule] = own[1:]
        self._below: dict[str, Needs] = {}

    def met_in(self, census: Census) -> list[int]:
        rules = self._met[:]
        for need in filter(census.has, self._rest):
            if need not in self._below:
                self._below[need] = Needs(self._rest[need])
            rules += self._below[need].met_in(census)
        return sorted(rules)
