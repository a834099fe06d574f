"""The graph's own promises: its arithmetic, its unions and edges, its bounds and its isolation."""

from random import Random

import pytest
from random_ir import Generator, random_word

from eqsel.egraph.loader import Problem
from eqsel.egraph.rulebook import load_rulebook
from eqsel.egraph.saturate import Engine, Statistics
from eqsel.extract.greedy import Greedy
from eqsel.extract.weights import Weights
from eqsel.ir import flags as F
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.operators import OPERATORS
from eqsel.ir.slices import Slice
from eqsel.ir.terms import (
    Term,
    apply,
    compare,
    constant,
    inputs_of,
    postorder,
    substitute,
    variable,
)
from eqsel.ir.types import I1, int_type, parse_type
from eqsel.rules.expressions import COMPUTABLE
from eqsel.targets.model import CANONICAL
from eqsel.verify.prover import Prover

INTEGERS = [int_type(bits) for bits in (1, 2, 7, 8, 32, 63, 64, 65, 128)]
FLOATS = [parse_type(name) for name in ("half", "float", "double")]


@pytest.fixture(scope="module")
def engine():
    return Engine(load_rulebook(["default"]).rules)


def random_operation(random, op):
    operator = OPERATORS[op]
    source = random.choice(FLOATS if operator.operand_kind == "float" else INTEGERS)
    result = I1 if operator.shape == "test" else source
    if operator.shape == "convert":
        result = random.choice(FLOATS if operator.result_kind == "float" else INTEGERS)
        if source.kind == result.kind:
            widens = op.endswith("ext")
            if source is result or (source.bits < result.bits) != widens:
                return random_operation(random, op)

    def operand():
        whole = constant(int_type(8), random.randint(-100, 100))
        if source.kind == "float" and random.random() < 0.5:
            return fold(Term("sitofp", source, (whole,)))
        small = random.randint(0, 70)
        return constant(source, small if random.random() < 0.4 else random_word(random, source))

    detail = random.choice(list(F.PREDICATES[op].values())) if op in F.PREDICATES else None
    return Term(op, result, tuple(operand() for _ in range(operator.arity)), 0, detail)


def test_folding_with_egglog_primitives_agrees_with_the_operator_table():
    random = Random(0)
    ops = sorted(COMPUTABLE - {"bitcast"})
    terms = [random_operation(random, op) for op in ops for _ in range(120)]
    snapshots = Engine([]).saturate([Problem((term,), iterations=1) for term in terms])
    folded = set()
    for term, snapshot in zip(terms, snapshots, strict=True):
        for leaf in snapshot.classes[snapshot.class_of[term]].leaves:
            assert leaf is fold(term), (term, term.args[0].type, term.type)
            folded.add(term.op)
    assert folded == set(ops)


def defined_terms(count):
    """Random select-heavy integer terms, over inputs that are neither poison nor undef."""
    roots = (Generator(seed).root(3) for seed in range(100_000))
    wanted = (
        root
        for root in roots
        if 5 <= len(terms := postorder([root])) <= 16
        and all(t.type.kind == "int" and t.type.bits <= 32 and t.op != "freeze" for t in terms)
        and all(isinstance(lane, int) for t in terms if t.op == "const" for lane in t.detail)
    )
    for _ in range(count):
        root = next(wanted)
        defined = {t: variable(t.detail.name, t.type, True) for t in inputs_of([root])}
        yield substitute([root], defined)[0]


def members(snapshot, root):
    """Each node of each class as a term, on the cheapest operands from its own classes."""
    edges = {class_id: found.refinements for class_id, found in snapshot.classes.items()}
    for found in snapshot.classes.values():
        found.refinements = []
    greedy = Greedy(snapshot, Weights(Slice((root,)), CANONICAL, "size"))
    terms = {}
    for class_id, found in snapshot.classes.items():
        nodes = [node for node in found.nodes if all(arg in greedy.best for arg in node.args)]
        terms[class_id] = found.leaves + [
            Term(n.op, n.type, tuple(greedy.best[a].term for a in n.args), n.flags, n.detail)
            for n in nodes
        ]
    return terms, edges


def test_any_two_members_of_a_class_are_equal_and_edges_refine(engine):
    roots, random, prover = list(defined_terms(60)), Random(1), Prover()
    proved = 0
    for root, snapshot in zip(roots, engine.saturate([Problem((r,)) for r in roots]), strict=True):
        terms, edges = members(snapshot, root)
        claims = []
        for class_id, found in terms.items():
            if len(found) > 1:
                worst = max(found, key=lambda term: len(postorder([term])))
                other = random.choice([term for term in found if term is not worst] or found)
                claims += [(worst, other), (other, worst)]
            claims += [(found[0], terms[to][0]) for to in edges[class_id] if found and terms[to]]
        for source, target in random.sample(claims, min(len(claims), 25)):
            # Folding an operand's class may have refined it, which is no claim about this class.
            if any("poison" in t.detail for t in postorder([source, target]) if t.op == "const"):
                continue
            verdict = prover.refines(source, target, executed=[root], effort=0.3)
            assert verdict.status != "refuted", (root, source, target, verdict)
            proved += verdict.proved
    assert proved > 400


def growing_term():
    n, c = variable("%n", int_type(32)), variable("%c", I1)
    for step in range(1, 6):
        bumped = apply("add", n, constant(n.type, step))
        n = apply(
            "select", compare("icmp", F.ICMP["slt"], n, constant(n.type, 9 * step)), bumped, n
        )
    return apply("select", c, n, constant(n.type, 1))


def outline(snapshot):
    sizes = sorted((len(found.nodes), len(found.leaves)) for found in snapshot.classes.values())
    return sizes, snapshot.stop == "size limit" and snapshot.iterations


def test_a_slice_stops_at_its_own_bound_whatever_its_neighbours_do(engine):
    x = variable("%x", int_type(8))
    quiet = Problem((apply("smax", apply("smin", x, constant(x.type, 3)), constant(x.type, 1)),))
    wild = Problem((growing_term(),), iterations=6, nodes=100)
    alone = [outline(engine.saturate([problem])[0]) for problem in (quiet, wild)]
    assert [outline(each) for each in engine.saturate([quiet, wild])] == alone
    assert alone[1][1] and not alone[0][1]


def test_a_rule_that_is_left_asleep_could_not_have_matched(engine):
    rules = load_rulebook(["default"]).rules
    wakeful = [rule._replace(needs=(), writes=(*rule.reads, *rule.writes)) for rule in rules]
    roots = [Generator(seed).root(3) for seed in range(150)]
    problems = [Problem((root,), iterations=4, nodes=200) for root in roots]
    expected = list(map(outline, Engine(wakeful).saturate(problems)))
    # Alone, a slice wakes only what it needs itself.
    assert [outline(engine.saturate([problem])[0]) for problem in problems] == expected


def test_a_small_slice_wakes_few_rules():
    rules, statistics = load_rulebook(["default"]).rules, Statistics()
    x = variable("%x", int_type(8))
    Engine(rules, statistics).saturate([Problem((apply("xor", x, x),))])
    assert sum(statistics.matches.values()) > 0
    assert len(statistics.matches) < len(rules) / 10


def test_rules_learned_on_one_module_still_work_on_the_next():
    engine, problem = Engine(load_rulebook(["default"]).rules), Problem((growing_term(),), (), 3)
    outlines = []
    for starts_afresh in (False, True, False, False):
        if starts_afresh:
            engine.clear()
        outlines.append(outline(engine.saturate([problem])[0]))
    assert outlines[1:] == outlines[:-1]


def test_rules_that_undo_each_other_saturate():
    a, b = variable("%a", int_type(8)), variable("%b", int_type(8))
    wide = [Term("sext", int_type(32), (each,)) for each in (a, b)]
    root = apply("select", variable("%c", I1), *wide)
    (snapshot,) = Engine(load_rulebook(["casts"]).rules).saturate([Problem((root,), iterations=50)])
    assert snapshot.stop == "saturated"
    assert {node.op for node in snapshot.classes[snapshot.class_of[root]].nodes} == {
        "select",
        "sext",
    }


def test_a_flagged_node_is_refined_but_never_joined(engine):
    x, y = variable("%x", int_type(8)), variable("%y", int_type(8))
    plain, flagged = (apply("sub", apply("add", x, y, flags=f), y) for f in (0, F.NSW))
    (snapshot,) = engine.saturate([Problem((plain, flagged))])
    assert snapshot.class_of[plain] == snapshot.class_of[x] != snapshot.class_of[flagged]
    assert snapshot.class_of[x] in snapshot.classes[snapshot.class_of[flagged]].refinements


def test_a_graph_that_changes_but_keeps_its_size_is_not_saturated(engine):
    def contents(snapshot):
        found = snapshot.classes.values()
        return sorted((len(each.nodes), len(each.leaves)) for each in found)

    for seed in (40, 44, 141, 204, 232):  # each has an iteration that loses as many as it gains
        problem = Problem((Generator(seed).root(3),), iterations=12, nodes=150)
        (alone,) = engine.saturate([problem])
        assert alone.stop == "saturated"
        (short,) = engine.saturate(
            [Problem(problem.roots, iterations=alone.iterations - 1, nodes=150)]
        )
        assert contents(short) == contents(alone) and short.stop == "iteration limit"
    x = variable("%x", int_type(8))
    assert engine.saturate([Problem((apply("ctpop", x),))])[0].stop == "saturated"
