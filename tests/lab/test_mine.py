"""`eqsel mine`."""

import json
import re

import pytest
from commands import TOO_DEEP, TRIPLE, eqsel, improvable, needs, read_files, run, write_files
from markdown_it import MarkdownIt

from eqsel.lab.mine.findings import Finding, Gain


def rounding(name, type="i32", mask=7, turned=False):
    """A missed fold, inside arithmetic that has nothing to do with it."""
    test, arms = ("ne", ("%next", "%size")) if turned else ("eq", ("%size", "%next"))
    return f"""\
define {type} @{name}({type} %a, {type} %b) {{
  %size = mul {type} %a, %b
  %low = and {type} %size, {mask}
  %aligned = icmp {test} {type} %low, 0
  %last = or {type} {f"{mask}, %size" if turned else f"%size, {mask}"}
  %next = add nuw {type} %last, 1
  %up = select i1 %aligned, {type} {arms[0]}, {type} {arms[1]}
  %r = xor {type} %up, %b
  ret {type} %r
}}
"""


GUARDED = """\
define i1 @guarded(i32 %x, i32 %limit, i32 %other) {
  %positive = icmp sgt i32 %limit, -1
  %unrelated = icmp ne i32 %x, %other
  %both = and i1 %positive, %unrelated
  br i1 %both, label %test, label %fail
test:
  %above = icmp sgt i32 %x, -1
  %below = icmp ult i32 %x, %limit
  %within = and i1 %above, %below
  ret i1 %within
fail:
  ret i1 false
}
"""
SATURATING = """\
define i8 @llvm_does_this_too(i8 %x, i8 %y) {
  %both = call { i8, i1 } @llvm.sadd.with.overflow.i8(i8 %x, i8 %y)
  %sum = extractvalue { i8, i1 } %both, 0
  %wrapped = extractvalue { i8, i1 } %both, 1
  %negative = icmp slt i8 %x, 0
  %end = select i1 %negative, i8 -128, i8 127
  %r = select i1 %wrapped, i8 %end, i8 %sum
  ret i8 %r
}
"""
MODULES = {
    "in/a.ll": TRIPLE + GUARDED + rounding("f") + improvable("llvm_does_this") + SATURATING,
    "in/b.ll": TRIPLE + rounding("g", "i64", 15, turned=True) + rounding("h"),
}


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("mine"), MODULES)
    eqsel("mine", "in", "-o", "out", cwd=folder)
    return folder / "out"


def operations(text, function):
    return re.findall(r"= (\w+)", text.partition(f" @{function}(")[2].partition("}")[0])


def test_variants_are_one_minimal_finding_and_what_llvm_does_is_none(mined):
    first, second = (path.read_text() for path in sorted(mined.glob("*.ll")))
    assert sorted(operations(first, "src")) == ["add", "and", "icmp", "or", "select"]
    assert operations(first, "tgt") == ["add", "and"] and "nuw" not in first
    assert "3 occurrences" in first and "in/b.ll @g %up" in first
    assert second.count("@llvm.assume") == 1 and operations(second, "tgt") == ["icmp"]


def test_the_page_has_the_pair_and_the_gain_on_each_cpu(mined):
    (page,) = (path.read_text() for path in mined.glob("001-*.md"))
    assert "```llvm\ndefine i32 @src" in page and "| IR | 5 → 2 |" in page
    for cpu in ("x86-64", "znver3", "neoverse-v2", "sifive-p670"):
        assert re.search(rf"\| `{cpu}` \| \d+ → \d+ \| \d+ → \d+ \| better \|", page)


def test_the_title_is_short_and_the_page_imports(mined):
    (page,) = mined.glob("001-*.md")
    assert page.read_text().startswith("# Missed fold: select of add to and\n")
    assert "(and (add x A) (not A))" in eqsel("rules", "import", page).out


def test_a_fold_that_opt_turns_back_ranks_apart_however_common(tmp_path):
    body = "%s = select i1 %c, i64 %x, i64 0\n%r = add i64 %y, %s\nret i64 %r"
    undone = "".join(f"define i64 @{f}(i1 %c, i64 %x, i64 %y) {{\n{body}\n}}\n" for f in "uvw")
    done = eqsel("mine", "-", "-o", tmp_path, "--json", "-", stdin=TRIPLE + undone + rounding("f"))
    report = json.loads(done.out)
    assert (report["format"], report["version"]) == ("eqsel-mine", 1)
    first, second = report["findings"]
    assert (first["drawbacks"], len(first["places"])) == ([], 1)
    assert "turned back" in second["drawbacks"] and len(second["places"]) == 3
    assert "turns `@tgt` back" in (tmp_path / f"{second['name']}.md").read_text()
    assert "## Turned back" in (tmp_path / "index.md").read_text()


@pytest.mark.parametrize(
    ("codes", "drawbacks"),
    [
        ([("better", 4, 8), ("better", 4, 8), ("worse", 6, 9)], []),
        ([("better", 4, 8), ("worse", 6, 9), ("worse", 6, 9)], ["loses"]),
        ([("better", 4, 11), ("better", 4, 11), ("same", 5, 8)], ["slower"]),
    ],
)
def test_a_finding_that_loses_or_costs_cycles_is_marked(codes, drawbacks):
    gains = [Gain(False, False, (2, 2), how, (5, size), (8, time)) for how, size, time in codes]
    finding = Finding(None, Gain(False, False, (2, 2)), dict(enumerate(gains)), [])
    assert finding.drawbacks == drawbacks


def test_every_pair_is_proved(mined):
    assert all("proved" in eqsel("verify", path).out for path in mined.glob("*.ll"))


@needs("opt-22")
def test_opt_leaves_each_source_longer_than_its_target(mined):
    for path in mined.glob("*.ll"):
        text = run("opt-22", "-O2", "-S", path, check=0).out
        assert len(operations(text, "src")) > len(operations(text, "tgt"))


def test_a_second_run_replaces_its_own_files_and_no_others(mined, tmp_path):
    files = {f"out/{name}": content for name, content in read_files(mined).items()}
    edited, stale = sorted(name for name in files if name.endswith(".ll"))
    own = {
        edited: files[edited] + b"; filed\n",
        "out/kept.ll": files[stale],
        "out/index.md": b"My notes\n",
    }
    write_files(tmp_path, {**files, **own, "b.ll": MODULES["in/b.ll"]})
    eqsel("mine", "b.ll", "-o", "out", cwd=tmp_path)
    after = {f"out/{name}": content for name, content in read_files(tmp_path / "out").items()}
    new = {edited.replace(".ll", "-2.ll"), edited.replace(".ll", "-2.md"), "out/index-2.md"}
    assert own.items() <= after.items() and after.keys() == own.keys() | new


def test_findings_are_not_mined_again_and_no_input_is_overwritten(tmp_path):
    write_files(tmp_path, {"b.ll": MODULES["in/b.ll"]})
    eqsel("mine", ".", "-o", ".", cwd=tmp_path)
    before = read_files(tmp_path)
    eqsel("mine", ".", "-o", ".", cwd=tmp_path)
    (pair,) = tmp_path.glob("001-*.ll")
    assert "would overwrite a module" in eqsel("mine", pair, "-o", ".", cwd=tmp_path, check=2).err
    assert "not a folder" in eqsel("mine", "b.ll", "-o", "b.ll", cwd=tmp_path, check=2).err
    hurry = ["--no-cache", "--timeout", 0.01]
    assert "left out" in eqsel("mine", "b.ll", "-o", ".", *hurry, cwd=tmp_path, check=1).err
    assert read_files(tmp_path) == before


def test_names_and_paths_stay_text(tmp_path):
    name = '"``<img src=x>|[a](b)\\0A# @all"'
    write_files(tmp_path, {"`*a*\n<b>.ll": TRIPLE + rounding(name)})
    eqsel("mine", ".", "-o", "out", "--cpu", "znver3", cwd=tmp_path)
    for page in (tmp_path / "out").glob("*.md"):
        html = MarkdownIt().render(page.read_text())
        assert r"<code>./`*a*\n&lt;b&gt;.ll @``&lt;img src=x&gt;|[a](b)\n# @all %up</code>" in html
    eqsel("verify", *(tmp_path / "out").glob("*.ll"))


@needs("clang-22")
def test_a_profile_ranks_by_heat_and_debug_info_gives_lines(tmp_path):
    source = """\
#define APART __attribute__((noinline))
APART unsigned cold(unsigned n) { return n & 7 ? (n | 7) + 1 : n; }
APART unsigned colder(unsigned n) { return n & 15 ? (n | 15) + 1 : n; }
APART int hot(int x) { return x < 0 ? (x + 1) >> 1 : x >> 1; }
int main(int count, char **words) {
  volatile int sum = cold(count) + colder(count);
  for (int i = 0; i < 5000; i++) sum = hot(sum - i);
}
"""
    write_files(tmp_path, {"a.c": source})
    run("clang-22", "-O2", "-g", "-S", "-emit-llvm", "a.c", cwd=tmp_path, check=0)
    eqsel("instrument", "a.ll", "-o", "training.ll", cwd=tmp_path)
    run("clang-22", "training.ll", "-o", "training", cwd=tmp_path, check=0)
    run("./training", env={"EQSEL_PROFILE_FILE": "a.eqprof"}, cwd=tmp_path, check=0)
    for flags, place in (([], "at a.c:2"), (["--profile", "a.eqprof"], "at a.c:4, 5,000 runs")):
        eqsel("mine", "a.ll", "-o", "out", *flags, cwd=tmp_path)
        assert place in next((tmp_path / "out").glob("001-*.md")).read_text()
    assert "@hot %" in (
        text := eqsel("rules", "stats", "a.ll", "--function", "hot", cwd=tmp_path).out
    )
    assert "at a.c:4" in text


def test_a_bad_module_loses_nothing_of_the_others_whatever_the_workers(mined, tmp_path):
    write_files(tmp_path, {**MODULES, "in/deep.ll": TOO_DEEP, "in/c.ll": "int x;"})
    said = eqsel("mine", "in", "-o", "out", "-j", 1, "--no-cache", cwd=tmp_path, check=1).err
    assert "in/deep.ll" in said and "in/c.ll" in said
    assert read_files(tmp_path / "out") == read_files(mined)


def test_a_fold_that_llvm_misses_only_for_a_flag_keeps_the_flag(tmp_path):
    module = """define i1 @f(i1 %ok, i32 %v) {
      %above = icmp samesign ugt i32 %v, 9
      %both = and i1 %ok, %above
      %below = icmp samesign ult i32 %v, 70
      %r = select i1 %both, i1 %below, i1 false
      ret i1 %r
    }"""
    eqsel("mine", "-", "-o", tmp_path, stdin=module)
    (text,) = (path.read_text() for path in tmp_path.glob("*.ll"))
    assert "samesign" in text and "; <stdin> @f %r" in text
