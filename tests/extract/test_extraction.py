"""Both extractors against brute force, on small random graphs with cycles, edges and sharing."""

import itertools
import sys
from functools import cache
from random import Random

import pytest
from commands import TRIPLE, eqsel, improvable, run

from eqsel.egraph.snapshot import EClass, ENode, Snapshot
from eqsel.extract.greedy import Greedy, extract
from eqsel.extract.ilp import exact as ilp
from eqsel.extract.ilp import kinds as ilp_kinds
from eqsel.extract.weights import Weights
from eqsel.ir import flags as F
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.operators import OPERATORS
from eqsel.ir.slices import Slice
from eqsel.ir.terms import Term, apply, compare, constant, postorder, variable
from eqsel.ir.types import I1, int_type, parse_type
from eqsel.targets.select import load_model

WORD = int_type(32)
X, Y, Z = (variable(name, WORD) for name in ("%x", "%y", "%z"))
LEAVES = (X, Y, constant(WORD, -1), constant(WORD, 70000))
CPUS = ("canonical", "x86-64", "neoverse-v2")
SEEDS = range(150)


class Graph:
    """The classes hold nodes at random: extraction never asks whether they are really equal."""

    def __init__(self, roots, staying=()):
        self.slice, self.snapshot = Slice(tuple(roots), tuple(staying)), Snapshot()
        self.load(*roots, *staying)

    def load(self, *terms):
        known = self.snapshot.class_of
        for term in postorder(terms):
            if term not in known:
                members = self.snapshot.at(known.setdefault(term, len(known)))
                if term.args:
                    members.nodes.append(self.node(term))
                else:
                    members.leaves.append(term)

    def node(self, term):
        args = tuple(self.snapshot.class_of[arg] for arg in term.args)
        return ENode(term.op, term.type, args, term.flags, term.detail)

    def members(self, term):
        return self.snapshot.classes[self.snapshot.class_of[term]]

    def equate(self, term, other):
        self.load(*other.args)
        self.members(term).nodes.append(self.node(other))

    def refine(self, term, other):
        self.load(other)
        self.members(term).refinements.append(self.snapshot.class_of[other])

    def extract(self, cpu="canonical", snapshot=None):
        weights = Weights(self.slice, load_model(cpu), "speed")
        greedy, spellings = Greedy(snapshot or self.snapshot, weights), [self.slice.roots]
        quick = extract(greedy, spellings)
        return weights, quick, ilp.solve(greedy, spellings, quick)


def random_operation(random, type, terms):
    words = [term for term in terms if term.type is WORD]
    first = random.choice([term for term in words if term.op != "const"])
    second = random.choice([term for term in words if term is not first])
    tests = [term for term in terms if term.type is I1]
    if type is I1:
        return compare("icmp", F.ICMP[random.choice(("eq", "ne"))], first, second)
    if tests and random.random() < 0.35:
        test = random.choice(tests)
        return random.choice((apply("select", test, first, second), Term("zext", WORD, (test,))))
    return apply(random.choice(("add", "sub", "and", "xor", "mul", "udiv")), first, second)


def identity(term):
    return term.op, term.detail, frozenset(term.args)


def random_graph(seed):
    random, terms, taken = Random(seed), list(LEAVES), set()

    def fresh(type, among):
        while identity(term := random_operation(random, type, among)) in taken:
            pass
        taken.add(identity(term))
        return term

    for _ in range(6):
        terms.append(fresh(I1 if random.random() < 0.25 else WORD, terms[:3] + terms[-3:]))
    made = terms[len(LEAVES) :]
    roots = [*random.sample(made[2:-1], random.randint(0, 2)), made[-1]]
    graph = Graph(roots, made[:1] if random.random() < 0.3 else ())
    graph.load(*terms)
    for term in random.choices(made, k=7):
        graph.equate(term, fresh(term.type, terms))
    for term in random.sample(made, 2 if seed % 4 else 0):
        graph.refine(term, random.choice([t for t in (X, *made) if t.type is term.type]))
    return graph


def members_of(graph, weights):
    """For each class, all that may be chosen: terms that exist, nodes, and other classes."""
    found = {
        class_id: [*members.leaves, *members.nodes, *members.refinements]
        for class_id, members in graph.snapshot.classes.items()
    }
    for term in weights.free:
        if term.args:
            found[graph.snapshot.class_of[term]].append(term)
    return found


def brute_force(graph, weights):
    """The least cost over every way to make one choice in each class."""

    def build(class_id, choice, above):
        if class_id in above:
            raise RecursionError
        member, above = choice[class_id], {*above, class_id}
        if not isinstance(member, ENode):
            return member if isinstance(member, Term) else build(member, choice, above)
        args = tuple(build(arg, choice, above) for arg in member.args)
        return weights.spelled(Term(member.op, member.type, args, member.flags, member.detail))

    members, costs = members_of(graph, weights), []
    for picked in itertools.product(*members.values()):
        choice = dict(zip(members, picked, strict=True))
        try:
            program = [build(graph.snapshot.class_of[r], choice, ()) for r in graph.slice.roots]
        except RecursionError:
            continue
        costs.append(weights.guess(program))
    return min(costs)


def is_in_graph(graph, weights, program):
    members = members_of(graph, weights)

    @cache
    def holds(class_id, term):
        reached = [class_id]
        for each in reached:
            reached += [m for m in members[each] if isinstance(m, int) and m not in reached]
        return any(matches(member, term) for each in reached for member in members[each])

    def matches(member, term):
        if not isinstance(member, ENode):
            return member is term
        turns = term.args and (OPERATORS[term.op].commutative or term.op == "icmp")
        return (member.op, member.detail) == (term.op, term.detail) and any(
            all(map(holds, member.args, args))
            for args in (term.args, term.args[::-1] if turns else term.args)
        )

    return all(map(holds, map(graph.snapshot.class_of.get, graph.slice.roots), program))


def renumbered(snapshot, random):
    numbers = random.sample(range(1000), len(snapshot.classes))
    new = dict(zip(snapshot.classes, numbers, strict=True))

    def shuffled(items):
        return random.sample(items := list(items), len(items))

    def moved(node):
        args = [new[arg] for arg in node.args]
        turns = OPERATORS[node.op].commutative or node.op == "icmp"
        return node._replace(args=tuple(shuffled(args) if turns else args))

    classes = {
        new[class_id]: EClass(
            shuffled(map(moved, members.nodes)),
            members.leaves,
            shuffled(map(new.get, members.refinements)),
        )
        for class_id, members in shuffled(snapshot.classes.items())
    }
    return Snapshot(classes, {t: new[c] for t, c in shuffled(snapshot.class_of.items())})


@pytest.mark.parametrize("cpu", CPUS)
def test_against_brute_force(cpu):
    greedy_misses = improved = 0
    for seed in SEEDS:
        graph = random_graph(seed)
        roots = graph.slice.roots
        weights, quick, (helped, _) = graph.extract(cpu)
        exact, finished = ilp.solve(Greedy(graph.snapshot, weights), [roots], roots)
        least, start = brute_force(graph, weights), weights.guess(roots)
        assert finished and is_in_graph(graph, weights, exact), seed
        assert weights.guess(exact) <= least + 1e-6, seed
        assert weights.guess(helped) <= weights.guess(quick) <= start, seed
        assert weights.total(quick) <= weights.total(roots), seed
        assert is_in_graph(graph, weights, quick), seed
        greedy_misses += weights.guess(quick) > least + 0.1
        improved += least < start - 0.1
    assert improved > len(SEEDS) / 2
    assert 0 < greedy_misses < len(SEEDS) / 5


@pytest.mark.parametrize("cpu", CPUS[:2])
def test_numbering_and_order_change_nothing(cpu):
    for seed in SEEDS:
        graph = random_graph(seed)
        weights = Weights(graph.slice, load_model(cpu), "speed")
        # The input as the fallback leaves every tie to the solver.
        roots = graph.slice.roots
        first, second = (
            ilp.extract_exactly(Greedy(snapshot, weights), [roots], roots)
            for snapshot in (graph.snapshot, renumbered(graph.snapshot, Random(seed)))
        )
        assert first == second, seed


def sharing_pays():
    """Each root alone is cheapest as it is, but together they can share a dearer operand."""

    def chain(op, length):
        term = X
        for _ in range(length):
            term = apply(op, term, Y)
        return term

    shared = chain("sub", 3)
    roots = apply("add", chain("xor", 2), chain("or", 2).args[0]), chain("and", 3)
    top = apply("mul", apply("shl", roots[0], Z), roots[1])
    graph = Graph([top])
    graph.equate(roots[0], apply("lshr", apply("ashr", shared, Z), Z))
    graph.equate(roots[1], apply("ashr", shared, X))
    return graph


def operations(program):
    return sum(bool(term.args) for term in postorder(program))


def test_shared_work_counts_once():
    _, quick, (exact, finished) = sharing_pays().extract()
    assert (operations(quick), operations(exact), finished) == (9, 8, True)


@pytest.mark.parametrize(
    ("module", "bound"),
    [(ilp, "MOST_RECIPES"), (ilp_kinds, "MOST_TERMS"), (ilp, "MOST_SEARCH_NODES")],
)
def test_each_bound_falls_back_to_greedy(monkeypatch, module, bound):
    monkeypatch.setattr(module, bound, 0)
    monkeypatch.setitem(ilp._SETTINGS, "presolve", "off")
    _, quick, solution = sharing_pays().extract()
    assert solution == (quick, False)


def test_a_cheap_cycle_is_not_taken():
    # Wide and shallow, so that no chain is dear enough to be left out before solving.
    one = apply("add", apply("udiv", X, Y), apply("udiv", Y, Z))
    two, three = apply("sub", one, Y), apply("sub", one, Z)
    graph = Graph([one])
    graph.load(two, three)
    graph.equate(one, apply("xor", two, X))
    graph.equate(two, apply("xor", three, Y))
    graph.equate(three, apply("xor", one, Z))
    assert graph.extract("x86-64")[2] == ((one,), True)


def test_edges_lead_only_forwards():
    cheap, dear = apply("sub", X, Y), apply("udiv", apply("udiv", X, Y), Y)
    for source, target, expected in ((dear, cheap, cheap), (cheap, dear, dear)):
        graph = Graph([dear])
        graph.load(cheap)
        graph.refine(source, target)
        weights, quick, _ = graph.extract()
        exact = ilp.extract_exactly(Greedy(graph.snapshot, weights), [(dear,)], (dear,))
        assert quick == exact == (expected,)


def test_a_cast_is_free_where_only_a_store_uses_it():
    root, cast = apply("sub", X, Y), Term("bitcast", WORD, (variable("%f", parse_type("float")),))
    graph = Graph([root])
    graph.equate(root, cast)
    for only_stored, expected in ((False, root), (True, cast)):
        weights = Weights(Slice((root,), only_stored=only_stored), load_model("canonical"), "size")
        exact = ilp.extract_exactly(Greedy(graph.snapshot, weights), [(root,)], (root,))
        assert exact == (expected,)


def test_a_constant_behind_an_edge_is_folded():
    inner, five = apply("udiv", X, Y), constant(WORD, 5)
    root = apply("sub", inner, LEAVES[3])
    graph = Graph([root])
    graph.refine(inner, five)
    weights, _, _ = graph.extract()
    exact = ilp.extract_exactly(Greedy(graph.snapshot, weights), [(root,)], (root,))
    assert exact == (fold(root.with_args([five, LEAVES[3]])),)


def test_the_flag_and_the_benchmark():
    assert "udiv" not in eqsel("opt", "-", "--extractor", "ilp", stdin=TRIPLE + improvable()).out
    command = sys.executable, "-m", "eqsel.lab.extraction", "-", "--cpu", "znver3"
    row = run(*command, stdin=improvable(), check=0).out.splitlines()[1]
    assert row.split()[:3] == ["znver3", "1", "1"]
