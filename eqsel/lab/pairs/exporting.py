"""A rule at ordinary types, as a pair in which its guards are assumptions."""

from __future__ import annotations

from collections.abc import Iterator

from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS, can_make_poison, can_trap
from eqsel.ir.terms import (
    FALSE,
    Term,
    compare,
    constant,
    inputs_of,
    negation,
    postorder,
    substitute,
)
from eqsel.ir.text.lexing import local_names
from eqsel.lab.laws.ir_text import pair_functions
from eqsel.lab.laws.reduce import Rewrite
from eqsel.lab.pairs.reading import conjuncts
from eqsel.rules.code_proof import SLOT, WIDTH, fragments
from eqsel.rules.instances import (
    Instance,
    bound_holds,
    detail_assignments,
    instantiate,
    ordinary_assignments,
)
from eqsel.rules.pattern import BOUNDS, Rule
from eqsel.rules.types import infer_types
from eqsel.verify.programs import Claim, Side, undef_sensitive_inputs
from eqsel.verify.prover import Prover
from eqsel.verify.traces.code import Fragment


def pair_text(rule: Rule, name: str) -> str | None:
    """None if the rule applies at no type tried."""
    if rule.converts:
        parts = ["\n".join([*conversion_functions(rule), ""])]
    elif case := example_of(rule, Prover()):
        case = safe_for_undef(case)
        parts = list(pair_functions(case.with_noundef(idle := _trivial_when_poison(case))))
        if spare := ", ".join(each.detail.name for each in idle):
            parts.append(f"; It holds without noundef on {spare} too, but Alive2 may time out.\n")
    else:
        return None
    return "\n".join([f"; {name}\n; {rule.text}\n", *parts])


def example_of(rule: Rule, prover: Prover, lanes: int = 0) -> Rewrite | None:
    """The rule at the first types and predicates at which it applies. Constants are inputs."""
    typing = infer_types(rule)
    # An order says more than `eq` does, and `fcmp false` nothing.
    details = sorted(detail_assignments(rule), key=lambda d: sum(p in (0, 1) for p in d.values()))
    for types in ordinary_assignments(rule, typing, lanes):
        for instance in filter(None, (instantiate(rule, typing, types, d) for d in details)):
            case = _as_rewrite(rule, instance)
            if not case._replace(after=constant(case.after.type, "poison")).holds(prover):
                return case
    return None


def _as_rewrite(rule: Rule, instance: Instance) -> Rewrite:
    left, right = instance.source, instance.target
    if rule.infers in BOUNDS:
        left, right = right, constant(right.type, 1)
    facts = [fact for term in instance.executed[1:] for fact in _computable(term)]
    facts += [part for fact in instance.facts for part in conjuncts(fact)]
    # IR cannot say that one value's poison implies another's, but can that the first has none.
    causes = [cause for cause, effect in instance.poison_implies if effect is not FALSE]
    terms = Rewrite(left, right, tuple(facts)).with_noundef(causes).terms
    # The best bound of a value is the value itself, which turns a guard on bounds into one on it.
    inputs = {each.detail.name: each for each in inputs_of(terms)}
    bounds = {
        inputs[key]: negation(value) if bound == "known-zeros" else value
        for name, value in inputs.items()
        for bound in BOUNDS
        if (key := f"({bound} {name})") in inputs
    }
    if bounds and bounds.keys().isdisjoint(inputs_of(terms[:2])):
        truisms = [n for n, fact in enumerate(terms) if _states_bound(fact, bounds)]
        terms = substitute([t for n, t in enumerate(terms) if n not in truisms], bounds)
    return Rewrite(terms[0], terms[1], tuple(dict.fromkeys(terms[2:])))


def _states_bound(fact: Term, bounds: dict[Term, Term]) -> bool:
    return any(
        fact is bound_holds(limit.detail.name[1:].split()[0], inputs_of([value])[0], limit)
        for limit, value in bounds.items()
    )


def _computable(term: Term) -> Iterator[Term]:
    """A rule fires only if its computed constants are neither poison nor a trap."""
    last = term.args[-1]
    if can_trap(term):
        yield compare("icmp", F.ICMP["ne"], last, constant(term.type, 0))
        if term.op[0] == "s":
            yield compare("icmp", F.ICMP["ne"], last, constant(term.type, -1))
    elif can_make_poison(term) and OPERATORS[term.op].hazard == "shift":
        yield compare("icmp", F.ICMP["ult"], last, constant(term.type, term.type.bits))
    elif can_make_poison(term):
        yield compare("icmp", F.EQUAL, term, term)


def _trivial_when_poison(case: Rewrite) -> list[Term]:
    """The inputs that the target ignores, or that make the source poison and cannot trap."""
    left, right, _ = case
    poisoners: dict[Term, set[Term]] = {}
    for term in postorder([left]):
        sets = [poisoners[arg] for arg in term.args]
        if term.op == "select":
            poisoners[term] = sets[0] | sets[1] & sets[2]
        else:
            poisoners[term] = {term}.union(*sets if sets and OPERATORS[term.op].is_strict else ())
    made = postorder([right])
    is_plain = not any(t.args and (can_trap(t) or OPERATORS[t.op].shape == "other") for t in made)
    return [
        each
        for each in inputs_of([left])
        if not each.detail.noundef and (each not in made or (is_plain and each in poisoners[left]))
    ]


def safe_for_undef(case: Rewrite) -> Rewrite:
    """With `noundef` on each input that undef could upset, where eqsel would write a freeze."""
    upset = undef_sensitive_inputs(Claim(Side(case.before), Side(case.after)))
    return case.with_noundef([*upset, *inputs_of(case.facts)])


_TYPES = {"condition": "i1", "pointer": "ptr", "value": f"i{WIDTH}", "list of values": f"i{WIDTH}"}
_ATTRIBUTES = {"defined": " noundef", "readable": f" dereferenceable({WIDTH // 8})"}
_KEEPS_MEMORY = "nofree nosync"  # or an argument might not stay dereferenceable


def conversion_functions(rule: Rule) -> list[str]:
    promises = {guard.args[0].name: _ATTRIBUTES.get(guard.name, "") for guard in rule.guards}
    parameters = dict.fromkeys(
        f"{_TYPES[node.pinned]}{promises.get(node.name, '')} %{node.name}"
        for node in rule.left.walk()
        if node.pinned in _TYPES
    )
    declarations: dict[str, None] = {}
    lines = []
    for name, side in zip(("src", "tgt"), fragments(rule, "sdiv"), strict=True):
        lines.append(f"define void @{name}({', '.join(parameters)}) {_KEEPS_MEMORY} {{")
        lines += [*_blocks(side), *_exits(side, declarations), "}", ""]
    return [*lines, *declarations]


def _blocks(side: Fragment) -> list[str]:
    lines = []
    for block in side.blocks:
        lines += [f"{block.name[1:]}:", *(f"  {each}" for each in block.instructions)]
    if any(SLOT in local_names(line) for line in lines):
        lines.insert(1, f"  {SLOT} = alloca i{WIDTH}")
    return lines


def _exits(side: Fragment, declarations: dict[str, None]) -> list[str]:
    lines = []
    for label in dict.fromkeys(target for _, target in side.exits):
        edges = {block: values for (block, to), values in side.exits.items() if to == label}
        types = [type for type, _ in next(iter(edges.values()))]
        lines.append(f"{label[1:]}:")
        for index, type in enumerate(types):
            incoming = ", ".join(f"[ {row[index][1]}, {block} ]" for block, row in edges.items())
            lines.append(f"  {label}.{index} = phi {type} {incoming}")
        arguments = ", ".join(f"{type} {label}.{index}" for index, type in enumerate(types))
        lines += [f"  call void @rest.{label[1:]}({arguments})", "  ret void"]
        declarations[
            f"declare void @rest.{label[1:]}({', '.join(map(str, types))}) {_KEEPS_MEMORY}"
        ] = None
    return lines
