"""Terms to text: LLVM instructions, and the s-expressions that people read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from eqsel.ir import flags as F
from eqsel.ir.operators import CASTS, OPERATORS
from eqsel.ir.terms import ConstantLane, Term, constant_lanes, inputs_of, postorder, transform
from eqsel.ir.text.constants import render_constant
from eqsel.ir.types import Type, int_type, struct_type


def _mangle(type: Type) -> str:
    scalar = "bf16" if type.scalar.text == "bfloat" else f"{type.kind[0]}{type.bits}"
    return f"v{type.lanes}{scalar}" if type.lanes else scalar


def render_operation(term: Term, operands: Sequence[str]) -> str:
    """The right-hand side of the instruction for `term`, given its operands' names.

    The `.overflow` operators have no instruction; `spell_out` removes them.
    """
    operator = OPERATORS[term.op]
    typed = [f"{arg.type} {name}" for arg, name in zip(term.args, operands, strict=True)]
    flags = "".join(f" {name}" for name in F.flag_names(term.flags & ~F.EDGE))
    if operator.intrinsic:
        overloads = [term.type] if operator.shape == "convert" else []
        suffix = ".".join(map(_mangle, [*overloads, term.args[-1].type]))
        if operator.flags == F.EDGE:
            typed.append("i1 true" if term.flags else "i1 false")
        elif term.op == "is.fpclass":
            typed.append(f"i32 {term.detail}")
        return f"call{flags} {term.type} @llvm.{operator.intrinsic}.{suffix}({', '.join(typed)})"
    if term.op == "ptradd":
        return f"getelementptr i8, {', '.join(typed)}"
    if term.op in CASTS:
        return f"{term.op}{flags} {typed[0]} to {term.type}"
    if term.op in F.PREDICATES:
        flags += f" {F.PREDICATE_NAMES[term.op][term.detail]}"
    if operator.shape in ("same", "test"):
        typed[1:] = operands[1:]
    elif term.op == "shufflevector":
        lanes: list[ConstantLane] = ["poison" if lane < 0 else lane for lane in term.detail]
        mask = constant_lanes(int_type(32, len(lanes)), lanes)
        typed.append(f"{mask.type} {render_constant(mask)}")
    elif term.op in ("extractvalue", "insertvalue"):
        typed += map(str, term.detail)
    return f"{term.op}{flags} {', '.join(typed)}"


def spell_out(roots: Sequence[Term]) -> list[Term]:
    """Write each `.overflow` operator as a field of its `with.overflow` intrinsic."""

    def expand(term: Term) -> Term:
        if not term.op.endswith(".overflow") or term.op.endswith(".with.overflow"):
            return term
        pair = struct_type(term.args[0].type, term.type)
        call = Term(term.op.replace(".", ".with."), pair, term.args)
        return Term("extractvalue", term.type, (call,), 0, (1,))

    return transform(roots, expand)


def render_body(
    roots: Sequence[Term], names: Mapping[Term, str] | None = None, prefix: str = "%v"
) -> tuple[list[str], list[str]]:
    """Straight-line instructions that compute `roots`, and the operand text of each root."""
    lines: list[str] = []
    named = dict(names or {})
    roots = spell_out(roots)
    for term in postorder(roots):
        if term in named:
            continue
        if term.args:
            named[term] = f"{prefix}{len(lines)}"
            operands = [named[arg] for arg in term.args]
            lines.append(f"{named[term]} = {render_operation(term, operands)}")
        else:
            named[term] = render_constant(term) if term.op == "const" else term.detail.name
    return lines, [named[root] for root in roots]


def render_function(name: str, root: Term, inputs: Sequence[Term] | None = None) -> str:
    """A definition that takes `inputs` and returns `root`."""
    return _definition(name, [root], inputs_of([root]) if inputs is None else inputs, "")


def render_program(name: str, roots: Sequence[Term], attributes: str) -> str:
    """A definition that takes its inputs by name, and returns its roots."""
    inputs = sorted(inputs_of(roots), key=lambda term: (len(term.detail.name), term.detail.name))
    return _definition(name, roots, inputs, attributes)


def _definition(name: str, roots: Sequence[Term], inputs: Sequence[Term], attributes: str) -> str:
    names = {term: f"%a{index}" for index, term in enumerate(inputs)}
    parameters = ", ".join(
        f"{term.type}{' noundef' if term.detail.noundef else ''} {names[term]}" for term in inputs
    )
    lines, results = render_body(roots, names)
    type, result = roots[0].type, results[0]
    if len(roots) > 1:
        type, result = struct_type(*(root.type for root in roots)), "poison"
        for index, (root, value) in enumerate(zip(roots, results, strict=True)):
            lines.append(f"%r{index} = insertvalue {type} {result}, {root.type} {value}, {index}")
            result = f"%r{index}"
    body = "".join(f"  {line}\n" for line in [*lines, f"ret {type} {result}"])
    return f"define {type} @{name}({parameters}) {attributes}{{\n{body}}}\n"


def show(root: Term, longest: int = 2000) -> str:
    """A term as the rule language writes it, with very long operands cut short."""
    shown: dict[Term, str] = {}
    for term in postorder([root]):
        if term.op == "input":
            shown[term] = term.detail.name
        elif term.op == "const":
            uniform = term.type.lanes and len(set(term.detail)) == 1
            lane = constant_lanes(term.type.scalar, term.detail[:1]) if uniform else term
            shown[term] = render_constant(lane)
        else:
            words = [term.op, *F.flag_names(term.flags)]
            if term.op in F.PREDICATES:
                words.append(F.PREDICATE_NAMES[term.op][term.detail])
            elif term.op in CASTS:
                words[0] += f":{term.type.scalar}"
            words += [shown[arg] if len(shown[arg]) <= longest else "..." for arg in term.args]
            if term.detail is not None and term.op not in ("freeze", *F.PREDICATES):
                words.append(str(term.detail).replace(" ", ""))
            shown[term] = f"({' '.join(words)})"
    return shown[root]
