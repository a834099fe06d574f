"""E-graphs as Graphviz drawings: a box for each class, a cell for each of its nodes."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from html import escape

from eqsel.egraph.snapshot import ENode, Snapshot
from eqsel.errors import InputError
from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.ir.slices import Program
from eqsel.ir.terms import Term, postorder
from eqsel.lab.explain import Explanation, SliceExplanation
from eqsel.rewrite.explore import spellings_of
from eqsel.rewrite.expressions import named

_MOST_NODES = 25  # beyond those of the input and the result; more cannot be read
_CHOSEN, _INPUT, _OTHER = "#b7e4c7", "#ffe8b0", "white"
_LEGEND = (
    f'<table border="0" cellspacing="6"><tr><td bgcolor="{_CHOSEN}">chosen</td>'
    f'<td bgcolor="{_INPUT}">replaced</td><td>A box holds equal nodes.'
    " A dashed arrow leads to a refinement.</td></tr></table>"
)


def to_dot(stories: Sequence[Explanation]) -> str:
    lines = [
        "digraph egraph {",
        f'graph [fontname="Helvetica", label=<{_LEGEND}>, nodesep=0.3, ranksep=0.55]',
        'node [fontname="Helvetica", fontsize=11, shape=plain]',
        'edge [fontname="Helvetica", fontsize=9, arrowsize=0.6]',
    ]
    slices = [(story.result.name, each) for story in stories for each in story.slices]
    for number, (function, each) in enumerate(slices):
        if each.graph:
            lines += _Drawing(each, each.graph, f"s{number}").lines(function)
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


def _key(node: ENode) -> object:
    """The same for both orders of a commutative pair, of which a snapshot keeps one."""
    if node.op in F.PREDICATES and node.args[0] < node.args[1]:
        return node._replace(args=node.args[::-1], detail=F.swapped(node.detail))
    if OPERATORS[node.op].commutative:
        return node._replace(args=tuple(sorted(node.args)))
    return node


class _Drawing:
    def __init__(self, story: SliceExplanation, graph: Snapshot, prefix: str) -> None:
        self.story, self.graph, self.prefix = story, graph, prefix
        self.before = story.site.slice.roots
        self.after = story.candidate or self.before
        self.cells: dict[int, dict[object, tuple[ENode | Term, str]]] = {}
        self._add_program(self.after, _CHOSEN)
        self._add_program(self.before, _INPUT)
        self._add_program(spellings_of(self.before)[-1], _OTHER)
        self._add_neighbours()

    def _add_program(self, program: Program, colour: str) -> None:
        class_of = self.graph.class_of
        for term in postorder(program):
            cells = self.cells.setdefault(class_of[term], {})
            if term.args and term.op != "freeze":
                args = tuple(class_of[arg] for arg in term.args)
                node = ENode(term.op, term.type, args, term.flags, term.detail)
                cells.setdefault(_key(node), (node, colour))
            else:
                cells.setdefault(term, (term, colour))

    def _add_neighbours(self) -> None:
        """Give each drawn class one more node in turn, with a node for each class it needs."""
        room = _MOST_NODES
        while room > 0:
            started = room
            for class_id in list(self.cells):
                fresh = [n for n in self.graph.at(class_id).nodes if not self._has(class_id, n)]
                if fresh and room > 0:
                    room -= self._add(class_id, min(fresh, key=self._undrawn_operands))
            if room == started:
                return

    def _has(self, class_id: int, node: ENode) -> bool:
        return _key(node) in self.cells[class_id]

    def _undrawn_operands(self, node: ENode) -> tuple[int, str]:
        return sum(arg not in self.cells for arg in node.args), self._label(node)

    def _add(self, class_id: int, node: ENode) -> int:
        """The number of nodes that this drew."""
        count, pending = 0, [(class_id, node)]
        self.cells.setdefault(class_id, {})
        while pending:
            class_id, node = pending.pop()
            self.cells[class_id][_key(node)], count = (node, _OTHER), count + 1
            for arg in (arg for arg in node.args if arg not in self.cells):
                members = self.graph.at(arg)
                self.cells[arg] = {leaf: (leaf, _OTHER) for leaf in members.leaves[:1]}
                if not members.leaves and members.nodes:
                    pending.append((arg, min(members.nodes, key=self._undrawn_operands)))
        return count

    def _label(self, node: ENode | Term) -> str:
        if isinstance(node, Term):
            return named(self.story.site, (node,))[:40]
        predicate = [F.PREDICATE_NAMES[node.op][node.detail]] if node.op in F.PREDICATES else []
        return " ".join([node.op, *F.flag_names(node.flags), *predicate])

    def lines(self, function: str) -> Iterator[str]:
        drawn = [node for cells in self.cells.values() for node, _ in cells.values()]
        shown = sum(isinstance(node, ENode) for node in drawn)
        total = max(shown, sum(len(each.nodes) for each in self.graph.classes.values()))
        title = f"@{function} {', '.join(self.story.site.roots)}: {shown} of {total} operations"
        yield f'subgraph cluster_{self.prefix} {{ label=<{escape(title)}>; labelloc=t; color="gray"'
        for class_id in self.cells:
            yield from self._class_lines(class_id)
        for old, new in zip(self.before, self.after, strict=True):
            source, target = self.graph.class_of[old], self.graph.class_of[new]
            if source != target and target not in self.graph.at(source).refinements:
                label = "search" if self.story.sources else "refines"
                yield f'{self._id(source)} -> {self._id(target)} [style=dashed, label="{label}"]'
        yield "}"

    def _id(self, class_id: int) -> str:
        return f"{self.prefix}_{list(self.cells).index(class_id)}"

    def _class_lines(self, class_id: int) -> Iterator[str]:
        cells, name = list(self.cells[class_id].values()), self._id(class_id)
        row = "".join(
            f'<td port="n{index}" bgcolor="{colour}">{escape(self._label(node))}</td>'
            for index, (node, colour) in enumerate(cells)
        )
        type = f'<font point-size="8">{escape(str(cells[0][0].type)) if cells else "?"}</font>'
        table = '<table style="rounded" cellborder="1" cellspacing="4" color="gray40">'
        yield f'{name} [label=<{table}<tr><td border="0">{type}</td>{row}</tr></table>>]'
        for index, (node, colour) in enumerate(cells):
            style = {_CHOSEN: '"#2d6a4f", penwidth=2', _INPUT: '"#b07d00"'}.get(colour, "gray70")
            args = node.args if isinstance(node, ENode) else ()
            for position, arg in enumerate(args, 1):
                is_ordered = len(args) > 1 and not OPERATORS[node.op].commutative
                label = f', label="{position}"' if is_ordered and colour != _OTHER else ""
                yield f"{name}:n{index}:s -> {self._id(arg)} [color={style}{label}]"
        for other in dict.fromkeys(self.graph.at(class_id).refinements):
            if other in self.cells:
                yield f"{name} -> {self._id(other)} [style=dashed]"
