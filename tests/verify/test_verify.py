"""`eqsel verify` and the library function behind it."""

import pytest
from click.testing import CliRunner

from eqsel.cli import main
from eqsel.ir.text.reader import read_module
from eqsel.verify.functions import verify_functions

PLAIN = "i8 @f(i8 %x, i1 %c)"
FLOAT = "float @f(float %x)"
DIAMOND = "br i1 %c, label %a, label %b; a:; {}; br label %b; b:; %r = phi i8 [ {}, %a ], [ 0, %0 ]"
SWITCH = "switch i8 %x, label %b [ i8 1, label %a i8 3, label %a ]; a:; ret i8 1; b:; ret i8 0"
ONE_OR_THREE = "%m = and i8 %x, -3; %t = icmp eq i8 %m, 1; %r = zext i1 %t to i8"
SMALL = "%t = icmp ult i8 %x, 4; call void @llvm.assume(i1 %t)"
COUNT = "%r = call {} i8 @llvm.ctpop.i8(i8 {} %x){}"


def define(name, header, body):
    """Statements are separated by `;`, and a body that defines %r returns it."""
    lines = body.split("; ") + [f"ret {header.split(' @')[0].split()[-1]} %r"] * ("%r =" in body)
    return f"define {header.replace('@f', f'@{name}')} {{\n" + "\n".join(lines) + "\n}\n"


def pair(source, target, header=PLAIN, target_header=None, extra=""):
    return define("src", header, source) + define("tgt", target_header or header, target) + extra


def verdict_of(text, **options):
    module = read_module(text)
    return verify_functions(
        module, module.function("src"), module, module.function("tgt"), **options
    )


# Each first body is refined by the second, and not the other way round.
ONE_WAY = {
    "branch to select": (
        DIAMOND.format("%y = add i8 %x, 1", "%y"),
        "%y = add i8 %x, 1; %r = select i1 %c, i8 %y, i8 0",
    ),
    "switch on poison": (SWITCH, ONE_OR_THREE),
    "unreachable": (
        "br i1 %c, label %a, label %b; a:; unreachable; b:; ret i8 0",
        "%r = zext i1 %c to i8",
    ),
    "assume": (f"{SMALL}; %r = and i8 %x, 3", "ret i8 %x"),
    "unused divide": ("%q = udiv i8 1, %x; ret i8 0", "ret i8 0"),
    "guarded divide": (
        "%q = udiv i8 9, %x; " + DIAMOND.format("%u = add i8 0, 0", "%q"),
        DIAMOND.format("%q = udiv i8 9, %x", "%q"),
    ),
    "range on a call": (COUNT.format("range(i8 1, 9)", "", ""), COUNT.format("", "", "")),
    "range as metadata": (
        COUNT.format("", "", ", !range !{i8 0, i8 2, i8 3, i8 9}"),
        COUNT.format("", "", ""),
    ),
    "noundef on an argument": (COUNT.format("", "noundef", ""), COUNT.format("", "", "")),
    "noundef on a result": (COUNT.format("noundef", "", ""), COUNT.format("", "", "")),
    "two uses of undef": ("%r = add i8 %x, %x", "%r = shl i8 %x, 1"),
    "freeze": ("ret i8 %x", "%r = freeze i8 %x"),
    "two freezes": ("%a = freeze i8 %x; %b = freeze i8 %x; %r = sub i8 %a, %b", "ret i8 0"),
}


@pytest.mark.parametrize("name", ONE_WAY)
def test_one_way_refinements(name):
    loose, tight = ONE_WAY[name]
    assert verdict_of(pair(loose, tight)).status == "proved"
    assert verdict_of(pair(tight, loose)).status == "refuted"


@pytest.mark.parametrize(
    ("promising", "plain", "body"),
    [
        ("i8 @f(i8 noundef %x)", "i8 @f(i8 %x)", "ret i8 0"),
        ("i8 @f(i8 range(i8 -2, 4) %x)", "i8 @f(i8 %x)", "ret i8 %x"),
        ("i8 @f(i8 returned %x)", "i8 @f(i8 %x)", "ret i8 0"),
        ("noundef i8 @f(i8 %x)", "i8 @f(i8 %x)", "ret i8 %x"),
        ("range(i8 0, 4) i8 @f(i8 %x)", "i8 @f(i8 %x)", "ret i8 %x"),
        ("nofpclass(nan pzero) float @f(float %x)", FLOAT, "ret float %x"),
        ("ptr @f(ptr nonnull %x)", "ptr @f(ptr %x)", "ret ptr %x"),
        ("void @f() noreturn", "void @f()", "ret void"),
    ],
)
def test_an_attribute_may_be_dropped_but_not_added(promising, plain, body):
    assert verdict_of(pair(body, body, promising, plain), partly_undef=False).status == "proved"
    assert verdict_of(pair(body, body, plain, promising)).status == "refuted"


def test_a_range_wraps_and_excludes_its_end():
    body = "%y = srem i8 %x, 3; %r = add i8 %y, 0"
    assert verdict_of(pair(body, body, PLAIN, f"range(i8 -2, 3) {PLAIN}")).status == "proved"
    assert verdict_of(pair(body, body, PLAIN, f"range(i8 -2, 2) {PLAIN}")).status == "refuted"


def test_flags_on_a_phi_count():
    body = "br label %a; a:; %r = phi {} float [ %x, %0 ]"
    assert verdict_of(pair(body.format(""), body.format("nnan"), FLOAT)).status == "refuted"


def test_equal_pointers_are_not_interchangeable():
    chosen = "%t = icmp eq ptr %p, %q; %r = select i1 %t, ptr %p, ptr %q"
    assert (
        verdict_of(pair("ret ptr %q", chosen, "ptr @f(ptr noundef %p, ptr noundef %q)")).status
        == "refuted"
    )


def test_partly_undef_arguments_are_covered_unless_waived():
    text = pair("ret i8 %x", "%r = or i8 %x, %x")
    assert verdict_of(text).status == "refuted"
    waived = verdict_of(text, partly_undef=False)
    assert waived.proved
    assert "partly undef" in waived.reason


@pytest.mark.parametrize(
    ("header", "body", "extra", "reason"),
    [
        (PLAIN, "br label %a; a:; br i1 %c, label %a, label %b; b:; ret i8 0", "", "loops"),
        ("i8 @f(ptr %p)", "br label %a; a:; store i8 0, ptr %p; br label %a", "", "loops"),
        ("float @f(ptr %p) strictfp", "%x = load float, ptr %p; %r = fneg float %x", "", "strict"),
        ("ptr @f()", "ret ptr @g", "@g = global i8 0", "@g"),
        ("i8 @f(ptr align 8 %p)", "ret i8 0", "", "align"),
        ("x86_fp80 @f(x86_fp80 %x)", "ret x86_fp80 %x", "", "x86_fp80"),
        (f"{PLAIN} speculatable", "ret i8 0", "", "speculatable"),
        (f"{FLOAT} strictfp", "%r = fadd float %x, %x", "", "strictfp"),
        (f'{FLOAT} "denormal-fp-math"="preserve-sign"', "%r = fadd float %x, %x", "", "denormal"),
        (FLOAT, "%r = fdiv float 1.0, %x, !fpmath !{float 2.5}", "", "fpmath"),
        (PLAIN, COUNT.format("", "", " noreturn"), "", "noreturn"),
    ],
)
def test_what_is_not_modelled_is_never_proved(header, body, extra, reason):
    verdict = verdict_of(pair(body, body, header, extra=extra))
    assert verdict.status == "undecided"
    assert reason in verdict.reason


@pytest.fixture
def verify(tmp_path):
    def run(*texts):
        paths = [tmp_path / f"{index}.ll" for index in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        result = CliRunner().invoke(main, ["verify", *map(str, paths)])
        return result.exit_code, result.output

    return run


def test_the_command_prints_a_counterexample(verify):
    text = pair("%r = select i1 %c, i1 true, i1 %d", "%r = or i1 %c, %d", "i1 @f(i1 %c, i1 %d)")
    assert verify(text) == (
        1,
        "refuted: the target is poison where the source is not\n"
        "  i1 %c = true\n  i1 %d = poison\n  source returns true\n  target returns poison\n",
    )


def test_the_commands_other_exit_codes(verify):
    assert verify(pair(SWITCH, ONE_OR_THREE)) == (0, "proved\n")
    other = pair("ret i8 0", "ret i8 0", PLAIN, "i8 @f()")
    assert verify(other) == (3, "undecided: the signatures differ\n")
    code, output = verify(define("src", PLAIN, "ret i8 0"))
    assert code == 2
    assert "0.ll: no definition of @tgt" in output


def test_two_modules_are_compared_function_by_function(verify):
    loader = define("get", "i8 @f()", "%r = load i8, ptr @g") + "@g = constant i8 {}\n"
    before = loader.replace("{}", "1") + define("f", PLAIN, SWITCH)
    after = define("f", PLAIN, ONE_OR_THREE) + loader
    assert verify(before, after.replace("{}", "1")) == (
        0,
        "proved: 2 functions (1 proved, 1 unchanged)\n@f: proved\n",
    )
    code, output = verify(before, after.replace("{}", "2"))
    assert (code, output.split(":")[0]) == (3, "undecided")
    assert verify(after.replace("{}", "1"), before)[0] == 1
    assert verify(before, define("other", PLAIN, "ret i8 0"))[0] == 2


def test_the_command_shows_the_memory_of_a_counterexample(verify):
    header = "i8 @f(ptr noundef %p, ptr noundef %q)"
    store, load = "store i8 7, ptr %p", "%r = load i8, ptr %q"
    code, output = verify(pair(f"{store}; {load}", f"{load}; {store}", header))
    assert code == 1
    assert "where the source returns 7" in output
    assert "  ptr %q = %p\n  i8 at %p = " in output


POINTER = "i8 @f(ptr %p, i8 %x)"
GET = "%r = load i8, ptr %p"
LOCAL = "%a = alloca i8; store i8 %x, ptr %a; "
BUNDLE = 'call void @llvm.assume(i1 true) [ "nonnull"(ptr %p) ]; ret i8 0'
TABLE = "%a = alloca [4 x i8]; %e = getelementptr i8, ptr %a, i8 %x; store i8 {}, ptr %e; {}"


@pytest.mark.parametrize(
    ("source", "target", "status"),
    [
        (f"{LOCAL}%r = load i8, ptr %a", "ret i8 %x", "proved"),
        ("ret i8 %x", f"{LOCAL}%r = load i8, ptr %a", "proved"),
        ("ret i8 0", "%a = alloca i8; store i16 0, ptr %a, align 1; ret i8 0", "refuted"),
        (f"{LOCAL}call void @g(ptr %a); ret i8 0",) * 2 + ("proved",),
        (
            f"{LOCAL}call void @g(ptr %a); ret i8 0",
            "%a = alloca i8; call void @g(ptr %a); ret i8 0",
            "undecided",
        ),
        (
            TABLE.format(1, "%r = load i8, ptr %a"),
            TABLE.format(1, "%r = load i8, ptr %a"),
            "proved",
        ),
        (
            TABLE.format(1, "%r = load i8, ptr %a"),
            TABLE.format(2, "%r = load i8, ptr %a"),
            "refuted",
        ),
        ("call void @g(ptr %p); ret i8 0", "ret i8 0", "undecided"),
        ("ret i8 0", BUNDLE, "undecided"),
        # These do the same by other accesses, so they must not be refuted.
        (
            "store i16 0, ptr %p; ret i8 0",
            "store i8 0, ptr %p; %q = getelementptr i8, ptr %p, i8 1; store i8 0, ptr %q; ret i8 0",
            "undecided",
        ),
        (f"{GET}; store i8 %r, ptr %p", GET, "undecided"),
    ],
)
def test_functions_with_memory(source, target, status):
    verdict = verdict_of(pair(source, target, POINTER, extra="declare void @g(ptr)"))
    assert verdict.status == status, verdict.reason


@pytest.mark.parametrize(
    "promising",
    [
        "i8 @f(ptr noalias %p, i8 %x)",
        "i8 @f(ptr dereferenceable(4) %p, i8 %x)",
        "i8 @f(ptr %p, i8 %x) memory(argmem: read)",
        "noundef i8 @f(ptr %p, i8 %x)",
    ],
)
def test_a_promise_about_memory_may_be_dropped_but_not_added(promising):
    assert verdict_of(pair(GET, GET, promising, POINTER)).proved
    assert not verdict_of(pair(GET, GET, POINTER, promising)).proved


@pytest.mark.parametrize(
    ("parameter", "function", "is_proved"),
    [
        ("", "", True),
        ("writeonly", "", False),
        ("", "memory(none)", False),
        ("", "sanitize_address", False),
    ],
)
def test_a_new_load_must_be_allowed(parameter, function, is_proved):
    header = f"i8 @f(ptr dereferenceable(1) {parameter} %p) {function}"
    assert (
        verdict_of(pair("ret i8 0", "%v = load i8, ptr %p; ret i8 0", header)).proved == is_proved
    )


def test_a_sanitized_function_gets_no_slot():
    text = pair("ret i8 0", f"{LOCAL}ret i8 0", f"{POINTER} sanitize_address")
    assert "sanitizer" in verdict_of(text).reason


def test_parameters_are_matched_by_position():
    assert verdict_of(pair(GET, GET.replace("%p", "%x"), POINTER, "i8 @f(ptr %x, i8 %p)")).proved
    both, swapped = "i8 @f(ptr %p, ptr %q)", "i8 @f(ptr %q, ptr %p)"
    assert verdict_of(pair(GET, GET, both, swapped)).status == "refuted"
