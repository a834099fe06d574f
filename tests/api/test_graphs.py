"""E-graphs in Python and in files, and the optimizer under a user's cost or extractor."""

import json
import sys
from ast import literal_eval
from xml.etree import ElementTree

import pytest
from commands import IDLE, ROOT, TRIPLE, improvable, needs, run, write_files
from commands import eqsel as command

import eqsel

RULES = """; Text, with a comma.
(rewrite split (udiv x (select c A B)) (select c (udiv x A) (udiv x B))
  :when (unequal A 0) (unequal B 0))
(rewrite shift (udiv x C) (lshr x (cttz C)) :when (power-of-two C))
"""
DOUBLE = """define i32 @f(i32 noundef %x, i32 noundef %y) {
  %a = add i32 %x, %y
  %r = shl i32 %a, 1
  ret i32 %r
}
"""
DOUBLING = """(rewrite times (shl x 1) (mul x 2) :when (multi-bit x))
(rewrite twice (shl x 1) (add x x) :when (multi-bit x))
(rewrite idle (shl x 1) (or (shl x 1) (shl x 1)))"""
BRANCH = (ROOT / "examples/branch.ll").read_text()


def test_a_graph_gives_its_parts_its_growth_and_its_best_forms():
    (graph,) = eqsel.saturate(TRIPLE + improvable() + IDLE, rules=RULES)
    assert (graph.function, graph.kind, graph.name, graph.stop) == ("f", "slice", "%r", "saturated")
    assert {"udiv", "select", "lshr"} <= {node.op for node in graph.nodes}
    assert all(each in graph.classes for node in graph.nodes for each in node.operands)
    assert graph.classes[graph.roots[0]][0].type == "i32"
    loaded, first, second = graph.history[:3]
    assert (loaded.nodes, loaded.matches) == (6, {})
    assert set(first.matches) == {"split"} and second.matches == {"shift": 2}
    assert loaded.nodes < first.nodes < second.nodes == len(graph.nodes)
    forms = graph.best(3, cpu="neoverse-v2")
    assert forms[0].text == "(select %c (lshr %n 2) (lshr %n 4))"
    assert len({form.text for form in forms}) == 3 and forms == sorted(forms, key=lambda f: f.cost)
    assert graph.best(cpu="canonical") == [("(udiv %n (select %c 4 16))", 2)]


def test_the_limits_stop_a_graph():
    for limit, stop in (({"iterations": 1}, "iteration limit"), ({"nodes": 2}, "size limit")):
        (graph,) = eqsel.saturate(improvable(), rules=RULES, **limit)
        assert graph.stop == stop and "lshr" not in {node.op for node in graph.nodes}
    with pytest.raises(eqsel.InputError, match="<rules>:1:13: unknown operator"):
        eqsel.saturate(IDLE, rules=["default", "(rewrite r (ad x 0) x)"])


def test_a_branch_is_a_region_even_with_no_evidence_or_target():
    plain = BRANCH.replace(", !unpredictable !0", "").replace("target triple", "; ")
    graph = eqsel.saturate(plain)[0]
    assert graph.kind == "region" and {"if", "store"} <= {n.op for n in graph.classes[0]}
    assert any("store-to-slot" in each.matches for each in graph.history)
    assert graph.best(2, cpu="znver4")[0].text.startswith("(store (select ")


@needs("dot")
def test_a_graph_draws_itself(monkeypatch):
    for graph in eqsel.saturate(BRANCH)[:1] + eqsel.saturate(improvable(), rules=RULES):
        drawing = ElementTree.fromstring(graph._repr_mimebundle_()["image/svg+xml"])
        assert str(graph.classes[0][0]) in {each.text for each in drawing.iter()}
    monkeypatch.setenv("PATH", "")
    assert "0: udiv" in graph._repr_mimebundle_()["text/plain"]


@pytest.mark.parametrize("heading", ["", TRIPLE])
@pytest.mark.parametrize("extractor", ["greedy", "ilp"])
def test_a_users_cost_decides(heading, extractor):
    seen = {}

    def cost(node):
        seen[node.op] = node
        return node.cost / 10 if node.op == "mul" else 50

    text = eqsel.optimize(heading + DOUBLE, rules=DOUBLING, cost=cost, extractor=extractor).module
    assert "mul i32 %a, 2" in text and "shl" not in text
    value, amount = seen["shl"].operands
    assert (seen["shl"].type, value.op, amount.op, amount.detail) == ("i32", "add", "const", 1)
    assert seen["shl"].cost > 0


@pytest.mark.parametrize("price", [-1, float("nan"), None])
def test_a_cost_that_is_no_price_is_an_error(price):
    with pytest.raises(eqsel.InputError, match="must be 0 or more"):
        eqsel.optimize(DOUBLE, rules=DOUBLING, cost=lambda node: price)


def at_the_root(op):
    def extractor(graph):
        chosen = [node for node in graph.classes[graph.roots[0]] if node.op == op]
        return graph.cheapest() | {node.eclass: node for node in chosen}

    return extractor


def test_an_extractors_choice_is_written_however_dear_and_proved_first():
    text = eqsel.optimize(TRIPLE + DOUBLE, rules=DOUBLING, extractor=at_the_root("mul")).module
    assert "mul i32 %a, 2" in text
    # `a + a` may be odd if `a` is undef, so the proof calls for a freeze.
    loose = DOUBLE.replace(" noundef", "")
    text = eqsel.optimize(loose, rules=DOUBLING, extractor=at_the_root("add")).module
    assert "freeze" in text and "shl" not in text


def test_an_extractor_chooses_between_branch_and_select():
    kept, removed = (eqsel.optimize(BRANCH, extractor=at_the_root(op)) for op in ("if", "store"))
    assert "br i1" in kept.module and "br i1" not in removed.module


@pytest.mark.parametrize(
    ("extractor", "message"),
    [
        (at_the_root("or"), r"a cycle, through the classes 0 \(`or`\) -> 0"),
        (lambda graph: [graph.classes[0][0]], "partial: class 1 is an operand of `shl` in class 0"),
        (lambda graph: {}, "partial: class 0 is a root"),
        (lambda graph: {0: graph.classes[1][0]}, "not a node of class 0"),
        (lambda graph: graph.nodes, "two nodes for one class"),
        (lambda graph: None, "not None"),
    ],
)
def test_a_bad_choice_is_an_error(extractor, message):
    with pytest.raises(eqsel.InputError, match=message):
        eqsel.optimize(DOUBLE, rules=DOUBLING, extractor=extractor)


def test_every_function_is_measured_changed_or_not():
    source = TRIPLE + improvable() + IDLE
    before, after = (eqsel.measure(text) for text in (source, eqsel.optimize(source).module))
    assert before["idle"] == after["idle"] and before["idle"][:2] == (1, 2)
    assert after["f"].cycles < before["f"].cycles
    assert eqsel.measure(IDLE) == {"idle": (1, None, None)}


STOCK_EGGLOG = """
import sys
from ast import literal_eval
from egglog.bindings import EGraph
for path in sys.argv[1:]:
    graph = EGraph()
    print(*graph.run_program(*graph.parse_program(open(path).read()))[-1:])
"""


def test_explain_exports_what_other_tools_read(tmp_path):
    write_files(tmp_path, {"a.ll": BRANCH + improvable('"../f"'), "a.rules": RULES})
    rules = "branches,memory,a.rules"
    done = command(
        "explain", "a.ll", "--rules", rules, "--export", "out", "--json", "-", cwd=tmp_path
    )
    (region, *_), (piece,) = (list(tmp_path.glob(f"out/{s}*.json")) for s in ("*region", "f-slice"))
    for path in (region, piece):
        data = json.loads(path.read_text())
        nodes, ready = data["nodes"], set()
        for _ in nodes:  # as extraction-gym's bottom-up extractor goes
            for node in nodes.values():
                if all(nodes[child]["eclass"] in ready for child in node["children"]):
                    ready.add(node["eclass"])
        assert ready == set(data["class_data"]) >= set(data["root_eclasses"]) > set()
    costs = {n["op"]: n["cost"] for n in sorted(nodes.values(), key=lambda n: n["cost"])}
    assert costs["udiv"] > costs["lshr"] > costs["%n"] == 0
    programs = [path.with_suffix(".egg") for path in (region, piece)]
    assert "op.udiv" in run(sys.executable, "-c", STOCK_EGGLOG, *programs, check=0).out
    report = json.loads(done.out)
    assert (report["format"], report["version"]) == ("eqsel-explain", 1)
    (story,) = report["functions"][-1]["slices"]
    assert story["rules"] == ["split", "shift"] and story["after"]["cost"] < story["before"]["cost"]
    assert (
        "chosen" in [form["fate"] for form in story["forms"]] and story["history"][0]["nodes"] > 5
    )
    assert "store-to-slot" in report["functions"][0]["choices"][0]["rules"]


def test_the_example_plots_an_ablation_and_a_sweep(tmp_path):
    done = run(sys.executable, ROOT / "examples/ablate.py", tmp_path / "a.png", check=0)
    losses, rare, often = (literal_eval(line.partition(": ")[2]) for line in done.out.splitlines())
    assert max(losses.values()) > 0 and often == sorted(often) and often[-1] > rare[0]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
