"""E-graphs as Graphviz drawings: a box for each class, a cell for each of its nodes."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from eqsel.errors import InputError
from eqsel.ir.operators import OPERATORS
from eqsel.lab.graphs.nodes import Node

_MOST_NODES = 25  # beyond those of the input and the result; more cannot be read
_CHOSEN, _INPUT, _OTHER = "#b7e4c7", "#ffe8b0", "white"
_ARROWS = {_CHOSEN: '"#2d6a4f", penwidth=2', _INPUT: '"#b07d00"', _OTHER: "gray70"}
_LEGEND = (
    f'<table border="0" cellspacing="6"><tr><td bgcolor="{_CHOSEN}">chosen</td>'
    f'<td bgcolor="{_INPUT}">replaced</td><td>A box holds equal nodes.'
    " A dashed arrow leads to a refinement.</td></tr></table>"
)


class Drawing(NamedTuple):
    title: str
    classes: Mapping[int, Sequence[Node]]
    cheapest: Mapping[int, Node]
    original: Collection[Node]
    chosen: Collection[Node]

    def _shown(self) -> dict[int, dict[Node, str]]:
        """Give each drawn class one more node in turn, with a node for each class it needs."""
        shown: dict[int, dict[Node, str]] = {}
        for nodes, colour in ((self.chosen, _CHOSEN), (self.original, _INPUT)):
            for node in nodes:
                shown.setdefault(node.eclass, {}).setdefault(node, colour)
        room, turns = _MOST_NODES, list(shown)
        for class_id in turns:
            fresh = [node for node in self.classes[class_id] if node not in shown[class_id]]
            fresh.sort(key=lambda node: sum(each not in shown for each in node.operands))
            for node in (pending := fresh[: room > 0]):
                shown.setdefault(node.eclass, {})[node], room = _OTHER, room - 1
                pending += [self.cheapest[each] for each in node.operands if each not in shown]
                turns.append(node.eclass)
        return shown

    def lines(self, prefix: str) -> Iterator[str]:
        shown = self._shown()
        counts = (sum(map(len, each.values())) for each in (shown, self.classes))
        title = escape("{}: {} of {} nodes".format(self.title, *counts))
        yield f'subgraph cluster_{prefix} {{ label=<{title}>; labelloc=t; color="gray"'
        for class_id, nodes in shown.items():
            name, row = f"{prefix}_{class_id}", ""
            for index, (node, colour) in enumerate(nodes.items()):
                style = f"color={_ARROWS[colour]}"
                if node.op == "refine":
                    yield f"{name} -> {prefix}_{node.operands[0]} [{style}, style=dashed]"
                    continue
                row += f'<td port="n{index}" bgcolor="{colour}">{escape(str(node)[:40])}</td>'
                is_free = node.op in OPERATORS and OPERATORS[node.op].commutative
                is_ordered = len(node.operands) > 1 and not is_free and colour != _OTHER
                for position, operand in enumerate(node.operands, 1):
                    label = f', label="{position}"' * is_ordered
                    yield f"{name}:n{index}:s -> {prefix}_{operand} [{style}{label}]"
            type = f'<font point-size="8">{escape(self.classes[class_id][0].type)}</font>'
            table = '<table style="rounded" cellborder="1" cellspacing="4" color="gray40">'
            yield f'{name} [label=<{table}<tr><td border="0">{type}</td>{row}</tr></table>>]'
        yield "}"


def to_dot(drawings: Sequence[Drawing]) -> str:
    lines = [
        "digraph egraph {",
        f'graph [fontname="Helvetica", label=<{_LEGEND}>, nodesep=0.3, ranksep=0.55]',
        'node [fontname="Helvetica", fontsize=11, shape=plain]',
        'edge [fontname="Helvetica", fontsize=9, arrowsize=0.6]',
        *(line for number, each in enumerate(drawings) for line in each.lines(f"s{number}")),
    ]
    return "\n".join([*lines, "}", ""])


def find_dot() -> str:
    if not (program := shutil.which("dot")):
        raise InputError("--svg needs Graphviz's `dot` on PATH; install graphviz, or use --dot")
    return program


def to_svg(dot: str) -> bytes:
    done = subprocess.run([find_dot(), "-Tsvg"], input=dot.encode(), capture_output=True)
    if done.returncode:
        raise InputError(f"dot failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
