"""`eqsel compare`: its figures, its table, its errors, and its page in a browser."""

import json
import sys

import pytest
from commands import (
    IDLE,
    ROOT,
    TOO_DEEP,
    TRIPLE,
    UNDOMINATED,
    eqsel,
    improvable,
    needs,
    run,
    write_files,
)
from headless import chromium_tab, needs_chromium

from eqsel.ir.text.module import Module
from eqsel.ir.text.reader import normalize, read_module
from eqsel.lab.compare import FunctionBody, compare_module
from eqsel.options import Options
from eqsel.report.compare.document import page
from eqsel.rewrite.explore import Exploration
from eqsel.rewrite.tools import Tools
from eqsel.rules.catalog import load_rules

CPUS = ("x86-64", "znver3", "neoverse-v2", "canonical")
MARKUP = "</script><img src=x onerror=alert(1)>[bold]&amp;$style<!--"
# One instruction with BMI, which only the function's own attributes would take from znver3.
AND_NOT = """\
define i32 @and_not(i32 %x, i32 %y) #0 {
  %n = xor i32 %y, -1
  %r = and i32 %x, %n
  ret i32 %r
}
attributes #0 = { "target-cpu"="x86-64" "target-features"="-bmi" }
"""
# SSE2 has no unsigned maximum of words, so the best way to compare them depends on the CPU.
LANES = """\
define <8 x i16> @lanes(<8 x i16> noundef %x, <8 x i16> noundef %y) {
  %m = call <8 x i16> @llvm.umax.v8i16(<8 x i16> %x, <8 x i16> %y)
  %c = icmp ugt <8 x i16> %m, splat (i16 99)
  %r = select <8 x i1> %c, <8 x i16> %x, <8 x i16> zeroinitializer
  ret <8 x i16> %r
}
define i32 @even(i32 noundef %n) {
  %odd = and i32 %n, 1
  %even = add i32 %odd, %n
  ret i32 %even
}
"""
HELD = improvable("held").replace(") {", ") noinline optnone {")
FILES = {
    "a.ll": TRIPLE + improvable() + LANES + HELD,
    "b<i>.ll": TRIPLE + improvable(f'"{MARKUP}"') + AND_NOT,
    "broken.ll": UNDOMINATED,
}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    write_files(folder / "in", FILES)
    outputs = "--json", "out/report.json", "--html", "out/page.html"
    done = eqsel("compare", "in", "--cpu", ",".join(CPUS), *outputs, cwd=folder, check=1)
    done.folder, done.page = folder, folder / "out/page.html"
    done.report = json.loads((folder / "out/report.json").read_text())
    done.functions = {f["name"]: f for file in done.report["files"] for f in file["functions"]}
    return done


@pytest.mark.parametrize("cpu", CPUS[::2])
def test_each_choice_is_what_opt_writes(compared, cpu):
    text = eqsel("opt", compared.folder / "in/a.ll", "--keep-cfg", "--cpu", cpu).out
    for function in Module(text).functions:
        chosen = compared.functions[function.name]["cpus"][cpu]["ir"]
        is_borrowed = compared.functions[function.name]["cpus"][cpu]["borrowed_from"]
        assert (chosen.split() == function.text().split()) != bool(is_borrowed)


@needs("llc-22")
def test_instruction_counts_are_those_of_llc(compared):
    for name in ("f", "lanes", "even"):
        function = compared.functions[name]
        choice = function["cpus"]["x86-64"]
        for text, cpu, figures in (
            (function["input_ir"], "x86-64", choice["input"]),
            (choice["ir"], "x86-64", choice["eqsel"]),
            (choice["ir"], "znver3", choice["elsewhere"]["znver3"]),
        ):
            lines = run("llc-22", f"-mcpu={cpu}", stdin=TRIPLE + text, check=0).out.splitlines()
            count = sum(line[:1] == "\t" and line[1].isalpha() for line in lines)
            assert figures["instructions"] == count


def test_the_document(compared):
    report, functions = compared.report, compared.functions
    assert (report["format"], report["version"]) == ("eqsel-compare", 1)
    assert report["files"][2]["problem"]["line"] and "broken.ll" in compared.err
    assert (report["totals"]["functions"], report["totals"]["errors"]) == (6, 1)
    assert report["totals"]["differ"] == sum(f["differs"] for f in functions.values()) > 0
    assert functions["even"]["differs"] and not functions["held"]["differs"]
    assert {(c["form"], c["skipped"]) for c in functions["held"]["cpus"].values()} == {
        (0, "optnone")
    }
    divide = functions["f"]["cpus"]
    assert [list(divide[cpu]["elsewhere"]) for cpu in CPUS] == [["znver3"], ["x86-64"], [], []]
    assert divide["znver3"]["eqsel"]["cost"] < divide["znver3"]["input"]["cost"]
    assert "udiv" in functions["f"]["input_ir"] and "udiv" not in functions["f"]["instcombine_ir"]
    assert divide["canonical"]["input"] == {
        "cost": 2,
        "instructions": None,
        "cycles": None,
        "assembly": None,
    }


def test_the_cpu_asked_for_overrides_the_functions_own(compared):
    cpus = compared.functions["and_not"]["cpus"]
    has_andn = ["andn" in str(cpus[cpu]["input"]["assembly"]) for cpu in CPUS[:2]]
    assert has_andn == [False, True]


def test_the_table(compared):
    lines = compared.out.splitlines()
    choice = compared.functions["f"]["cpus"]["x86-64"]
    figures = [
        f"{choice[name]['instructions']} ({choice[name]['cost']:.1f})"
        for name in ("input", "instcombine", "eqsel")
    ]
    assert " ".join(lines[2].split()).startswith(" ".join(["@f x86-64 A", *figures]))
    assert MARKUP in compared.out
    assert "/".join(str(choice[n]["cycles"]) for n in ("input", "instcombine", "eqsel")) in lines[2]
    assert f"differs between CPUs in {compared.report['totals']['differ']} of 6 " in lines[-1]


def test_the_input_is_saturated_once_for_all_cpus(monkeypatch):
    batches, saturate = [], Tools.saturate

    def counting(tools, problems):
        batches.append(list(problems))
        return saturate(tools, batches[-1])

    monkeypatch.setattr(Tools, "saturate", counting)
    models = {cpu: cpu for cpu in CPUS[:3]}
    compare_module(normalize(improvable()), "f.ll", models, load_rules(Options.rules), Options())
    problems = [problem for batch in batches for problem in batch]
    assert len(problems) == len(set(problems)) > 0


@pytest.mark.parametrize(
    ("body", "is_same"),
    [
        ("%t = icmp sgt i8 %y, %x\n%u = add nsw i8 %y, %x\n%r = select i1 %t, i8 %u, i8 0", True),
        ("%f = freeze i8 %x\n%c = icmp slt i8 %f, %y\n%s = add i8 %f, %y\n{select}", True),
        ("%c = icmp slt i8 %y, %x\n%s = add i8 %x, %y\n{select}", False),
        ("%c = icmp slt i8 %x, %y\n%s = or i8 %x, %y\n{select}", False),
    ],
)
def test_what_counts_as_one_form(body, is_same):
    def key(lines):
        lines = lines.format(select="%r = select i1 %c, i8 %s, i8 0")
        module = read_module(f"define i8 @f(i8 %x, i8 %y) {{\n{lines}\nret i8 %r\n}}")
        return FunctionBody(module, module.functions[0]).key

    assert (key(body) == key("%c = icmp slt i8 %x, %y\n%s = add i8 %x, %y\n{select}")) == is_same


def test_a_form_that_one_cpu_missed_is_no_difference(monkeypatch):
    candidates = Exploration.candidates
    monkeypatch.setattr(
        Exploration, "candidates", lambda each: candidates(each) * (each.model.name != "skylake")
    )
    cpus, rules = {"a": "skylake", "b": "znver3"}, load_rules(Options.rules)
    (function,) = compare_module(normalize(improvable()), "f.ll", cpus, rules, Options()).functions
    assert [column.borrowed_from for column in function.columns.values()] == ["b", None]
    assert not function.differs and "udiv" not in function.chosen("a").body.function.text()


def test_a_sweep_shows_where_the_form_flips(tmp_path):
    flags = "--sweep", "mispredict-penalty=0..30:6", "--json", tmp_path / "a.json"
    text = eqsel("compare", ROOT / "examples/branch.ll", *flags).out
    report = json.loads((tmp_path / "a.json").read_text())
    assert report["sweep"] == {"key": "mispredict-penalty", "values": [0, 6, 12, 18, 24, 30]}
    branch, select = report["files"][0]["functions"][0]["stretches"]
    assert (branch["form"], branch["from"], branch["to"] + 6) == (0, 0, select["from"])
    assert f"mispredict-penalty {select['from']}..30: form A" in text and "= select i1" in text


def test_streams_and_a_filter():
    done = eqsel("compare", "-", "--json", "-", "--function", "^idle", stdin=IDLE + improvable())
    (file,) = json.loads(done.out)["files"]
    assert [function["name"] for function in file["functions"]] == ["idle"]
    assert "in 0 of 1 function" in done.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.ll", "--cpu", "znver33"], "did you mean"),
        (["a.ll", "--cpu", ","], "at least one CPU"),
        (["a.ll", "--html", "a.ll"], "would overwrite a module"),
        (["a.ll", "--json", "x", "--html", "./x"], "one place"),
        (["a.ll", "--json", "empty"], "the name of a file"),
        (["a.ll", "--sweep", "mispredict-penality=1..9"], "did you mean mispredict-penalty"),
        (["a.ll", "--sweep", "load-latency=9..1"], "must rise"),
        (["a.ll", "--sweep", "load-latency=0..900"], "add a step"),
        (["a.ll", "--sweep", "load-latency"], "KEY=FROM..TO"),
        (["a.ll", "--sweep", "load-latency=1..2", "--cpu", "canonical"], "cannot vary canonical"),
        (["empty"], "found no"),
        (["missing.ll"], "cannot read"),
        (["deep.ll"], "deep.ll"),
    ],
)
def test_bad_input(tmp_path, arguments, message):
    write_files(tmp_path, {"a.ll": IDLE, "deep.ll": TOO_DEEP, "empty/notes.txt": ""})
    assert message in eqsel("compare", *arguments, cwd=tmp_path, check=2).err
    assert (tmp_path / "a.ll").read_text() == IDLE


FAULTY = """
import os
from eqsel.cli import compare, main

def compare_module(text, name, *rest, real=compare.compare_module):
    if name.endswith("crash.ll"):
        os.abort()
    if name.endswith("panic.ll"):
        raise BaseException("index out of bounds")
    return real(text, name, *rest)

compare.compare_module = compare_module
main()
"""


def test_a_crash_costs_only_its_module(tmp_path):
    write_files(tmp_path, dict.fromkeys(("crash.ll", "panic.ll", "sound.ll"), IDLE))
    done = run(sys.executable, "-c", FAULTY, "compare", tmp_path, "--json", "-", check=1)
    assert [len(file["functions"]) for file in json.loads(done.out)["files"]] == [0, 0, 1]
    assert "crash.ll: comparing failed" in done.err and "index out of bounds" in done.err
    assert "Traceback" not in done.err


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium_tab(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def tab(browser, compared):
    browser.open(compared.page)
    yield browser
    assert not browser.seen("Runtime.exceptionThrown", "Log.entryAdded")
    requests = browser.seen("Network.requestWillBeSent")
    assert [request["type"] for request in requests] == ["Document"]


def enter(tab, control, value):
    tab.evaluate(f"""(control => {{
        control.value = {json.dumps(value)};
        control.dispatchEvent(new Event("input", {{bubbles: true}}));
    }})(document.getElementById("{control}"))""")


@needs_chromium
def test_the_filter_narrows_the_table_and_the_chart(tab, compared):
    functions = compared.functions
    assert tab.texts(".name code") == [f"@{name}" for name in functions]
    enter(tab, "show", "differs")
    assert tab.texts(".name code") == [f"@{name}" for name, f in functions.items() if f["differs"]]
    enter(tab, "show", "all")
    enter(tab, "filter", "LANES a.ll")
    assert tab.texts(".name code, #count") == ["1 of 6 functions", "@lanes"]
    choice = functions["lanes"]["cpus"]["x86-64"]
    counts = [choice[name]["instructions"] for name in ("input", "instcombine", "eqsel")]
    assert tab.texts("#chart .number")[:3] == [str(count) for count in counts]
    enter(tab, "measure", "cost")
    assert float(tab.texts("#chart .number")[0]) == pytest.approx(choice["input"]["cost"], abs=0.06)
    enter(tab, "filter", "no such name")
    assert not tab.texts(".function")


@needs_chromium
def test_a_click_shows_ir_and_assembly_side_by_side(tab, compared):
    enter(tab, "filter", "@f")
    tab.evaluate("document.querySelectorAll('.choice button')[2].click()")
    function = compared.functions["f"]
    choice, listings = function["cpus"]["neoverse-v2"], tab.texts(".pane pre")
    assert [listings[0].split(), listings[4].split()] == [
        function["input_ir"].split(),
        choice["ir"].split(),
    ]
    assert listings[5].splitlines() == choice["eqsel"]["assembly"]
    tab.evaluate("document.querySelectorAll('.choice button')[2].click()")
    assert not tab.texts(".pane")


@needs_chromium
def test_names_stay_text(tab):
    enter(tab, "filter", "onerror")
    tab.evaluate("document.querySelectorAll('.choice button')[1].click()")
    assert tab.texts(".name > *") == [f'@"{MARKUP}"', "in/b<i>.ll"]
    assert MARKUP in tab.texts(".pane pre")[0]
    assert not tab.texts("img, i")
    assert "broken.ll" in tab.texts("#notes")[0]


@needs_chromium
def test_a_long_table_comes_in_parts(tab, compared, tmp_path):
    files = compared.report["files"][:1] * 60
    (path := tmp_path / "long.html").write_text(page(compared.report | {"files": files}), "utf-8")
    tab.open(path)
    assert len(tab.texts(".function")) == 200
    tab.evaluate("document.getElementById('more').click()")
    assert len(tab.texts(".function")) == 240
