"""egglog's rows back into snapshots."""

from __future__ import annotations

from typing import Any

from eqsel.egraph.loader import NUMERIC_DETAILS, Loader
from eqsel.egraph.packing import SLICE_SHIFT
from eqsel.egraph.schema import table_of
from eqsel.egraph.snapshot import ENode, Snapshot
from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, constant, postorder


def read_snapshots(graph: Any, loader: Loader) -> list[Snapshot]:
    snapshots = [Snapshot() for _ in loader.problems]
    functions, number = graph.freeze().functions, graph.value_to_i64
    classes: dict[Any, int] = {}
    owner: dict[int, Snapshot] = {}
    places: dict[Any, Any] = {}
    # To find the loaded terms again.
    leaves: dict[tuple[int, Term], int] = {}
    nodes: dict[ENode, int] = {}

    def place(value: Any) -> Any:
        """The snapshot and the type, or None for a slice of an earlier batch."""
        code = number(value)
        index = (code >> SLICE_SHIFT) - loader.first
        places[value] = (snapshots[index], loader.types.unpack(code)) if index >= 0 else ()
        return places[value]

    for name in ("Const", "Input", "Other"):
        for row in functions[name].rows:
            code, value = row.inputs
            if found := places[code] if code in places else place(code):
                snapshot, type = found
                leaf = (
                    constant(type, number(value))
                    if name == "Const"
                    else loader.interned[number(value)]
                )
                class_id = leaves[id(snapshot), leaf] = classes.setdefault(row.output, len(classes))
                snapshot.at(class_id).leaves.append(leaf)
                owner[class_id] = snapshot
    leaf_count = len(classes)
    for name in (name for name in functions if name.startswith("op.")):
        op, table = "bitcast" if name == "op.reshape" else name[3:], table_of(name[3:])
        turns, first = OPERATORS[op].commutative or op in F.PREDICATES, -table.arity
        for row in functions[name].rows:
            columns = row.inputs
            if not (found := places[columns[0]] if columns[0] in places else place(columns[0])):
                continue
            args = tuple([classes.setdefault(arg, len(classes)) for arg in columns[first:]])
            flags = number(columns[1 + table.operand_type]) if table.flags else 0
            detail = number(columns[first - 1]) if table.detail else None
            if detail is not None and op not in NUMERIC_DETAILS:
                detail = loader.interned[detail]
            node = ENode(op, found[1], args, flags, detail)
            class_id = nodes[node] = classes.setdefault(row.output, len(classes))
            if class_id >= leaf_count and not (turns and args[0] < args[1]):
                found[0].at(class_id).nodes.append(node)
                owner[class_id] = found[0]
    for row in functions["edge"].rows:
        source, target, _ = row.inputs
        source, target = classes.get(source), classes.get(target)
        if source in owner and target in owner and source != target:
            owner[source].at(source).refinements.append(target)
    for snapshot, problem in zip(snapshots, loader.problems, strict=True):
        known = snapshot.class_of
        for term in postorder(problem.roots):
            if (id(snapshot), term) in leaves:
                known[term] = leaves[id(snapshot), term]
            else:
                args = tuple([known[arg] for arg in term.args])
                known[term] = nodes[ENode(term.op, term.type, args, term.flags, term.detail)]
    return snapshots
