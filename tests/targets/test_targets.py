"""CPU models: what they price, how one is chosen, and users' own files."""

from random import Random

import pytest
from commands import eqsel
from random_ir import Generator

from eqsel.errors import InputError
from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term, apply, compare, constant, negation, postorder, variable
from eqsel.ir.types import I1, int_type, parse_type, struct_type
from eqsel.targets.files import MODELS, format_model, shipped_names
from eqsel.targets.model import CANONICAL
from eqsel.targets.rows import Cost
from eqsel.targets.select import known_cpus, load_model, model_for
from eqsel.targets.words import ALWAYS_FREE

X86, ARM, RISCV = "x86_64-pc-linux-gnu", "aarch64-linux-gnu", "riscv64-linux-gnu"


def inputs(type, names="xyz"):
    return [variable(f"%{name}", parse_type(type)) for name in names]


def less(left, right):
    op, predicate = ("fcmp", "olt") if left.type.kind == "float" else ("icmp", "slt")
    return compare(op, F.PREDICATES[op][predicate], left, right)


def size(cpu, *roots):
    return load_model(cpu).program_cost(roots).size


def test_compare_and_select_fuse():
    a, b, x, y = inputs("i64", "abxy")
    for cpu in ("x86-64", "neoverse-v2"):
        assert size(cpu, less(a, b)) == 2  # the outcome has to be put in a register
        assert size(cpu, apply("select", less(a, b), x, y)) == 2


def test_float_minimum_is_one_instruction_only_on_x86():
    x, y, z = inputs("<4 x float>")
    assert size("x86-64", apply("select", less(x, y), x, y)) == 1
    assert size("x86-64", apply("select", less(x, y), x, z)) >= 4
    assert size("neoverse-v2", apply("select", less(x, y), x, y)) == 2


def test_minimum_follows_the_feature_level():
    words, longs, scalars = (
        apply("smin", *inputs(t, "xy")) for t in ("<4 x i32>", "<2 x i64>", "i64")
    )
    assert size("x86-64", words) > size("x86-64-v2", words) == 1
    assert size("x86-64-v3", longs) > size("x86-64-v4", longs) == 1
    assert size("sifive-u74", scalars) > size("sifive-p670", scalars) == 1


def test_aarch64_folds_an_increment_a_complement_or_a_negation_into_a_select():
    a, b, x, y = inputs("i32", "abxy")
    one, zero = constant(x.type, 1), constant(x.type, 0)
    for arm in (apply("add", x, one), negation(x), apply("sub", zero, x)):
        assert size("neoverse-v2", apply("select", less(a, b), arm, y)) == 2
    assert size("neoverse-v2", apply("select", less(a, b), apply("mul", x, x), y)) == 3


def test_and_with_a_complement_needs_bmi_on_x86():
    x, y, _ = inputs("i32")
    for operands in ((x, negation(y)), (negation(y), x)):
        assert [size(cpu, apply("and", *operands)) for cpu in ("x86-64", "znver3")] == [2, 1]


def test_immediates_and_free_casts():
    (x,) = inputs("i64", "x")
    small, big = (apply("xor", x, constant(x.type, value)) for value in (12, 0x12345))
    assert size("x86-64", small) == size("x86-64", big) == 1
    assert size("sifive-p670", big) > size("sifive-p670", small) == 1
    assert size("x86-64", Term("trunc", int_type(32), (x,))) == 0
    assert size("x86-64", Term("freeze", x.type, (x,), detail="f")) == 0


def test_illegal_vectors_split():
    wide = apply("add", *inputs("<32 x i32>", "xy"))
    assert [size(cpu, wide) for cpu in ("x86-64", "znver3", "znver4")] == [8, 4, 2]
    assert size("sifive-u74", wide) >= 32


def test_a_program_pays_once_for_what_it_shares():
    x, y, _ = inputs("i64")
    big = constant(x.type, 0x12345)
    first, second = apply("xor", x, big), apply("xor", y, big)
    assert size("neoverse-v2", first, second) == size("neoverse-v2", first) + 1
    product = apply("mul", x, y)
    model = load_model("neoverse-v2")
    assert model.program_cost([apply("xor", product, x)], free={product}).size == 1
    assert model.program_cost([product], free={product}) == Cost(0, 0, 0)


def test_latency_is_the_critical_path():
    x, y, z = inputs("i64")
    model, left, right = load_model("znver3"), apply("mul", x, y), apply("mul", x, z)
    cost = model.program_cost([apply("xor", left, right)])
    assert cost.latency == model.price(left).latency + 1


def test_objectives_weigh_a_divide_differently():
    x, y, _ = inputs("i32")
    model = load_model("x86-64")
    divide, subtract = (model.price(apply(op, x, y)) for op in ("udiv", "sub"))
    weights = [model.weigh(divide, objective) for objective in ("size", "speed", "latency")]
    assert weights == sorted(weights) and weights[0] < 3 and weights[1] > 6
    assert model.weigh(subtract, "speed") == pytest.approx(1)


def test_canonical_counts_ir_instructions():
    x, y, _ = inputs("<64 x i128>")
    overflow = Term("umul.overflow", int_type(1, 64), (x, y))
    assert CANONICAL.program_cost([apply("select", overflow, x, apply("udiv", x, y))]).size == 4


def every_operation(type):
    x, y, z = inputs(type.text)
    bools = int_type(1, type.lanes)
    for operator in OPERATORS.values():
        if operator.operand_kind not in (type.kind, "any"):
            continue
        args = (x, y, z)[: operator.arity]
        if operator.shape == "same":
            yield Term(operator.name, type, args)
        elif operator.shape == "test":
            yield Term(operator.name, bools, args, 0, F.LESS)
        elif operator.shape == "convert":
            for target in ("i3", "i64", "i200") if operator.result_kind == "int" else ("half",):
                yield Term(operator.name, type.shaped(parse_type(target)), args)
        elif operator.shape == "reduce" and type.lanes:
            yield Term(operator.name, type.scalar, args)
        elif "with.overflow" in operator.name:
            yield Term(operator.name, struct_type(type, bools), args)
    yield apply("select", variable("%c", I1), x, y)
    yield Term("ptradd", parse_type("ptr"), (*inputs("ptr")[:1], *inputs("i64")[:1]))
    yield Term("bitcast", int_type(type.bits * (type.lanes or 1)), (x,))


@pytest.mark.parametrize("cpu", ["x86-64", "neoverse-v2", "sifive-u74"])
def test_every_operator_has_a_price_at_every_type(cpu):
    model, priced = load_model(cpu), set()
    scalars = ("i1", "i7", "i33", "i256", "half", "bfloat", "fp128")
    for text in (*scalars, "<1 x i64>", "<3 x i5>", "<7 x i1>", "<32 x double>", "<2 x i128>"):
        for term in every_operation(parse_type(text)):
            cost = model.price(term)
            assert all(0 <= figure < 1e6 for figure in cost), term
            priced |= {term.op} if cost.size else set()
    lane_operations = {"extractelement", "insertelement", "shufflevector"}
    assert priced >= OPERATORS.keys() - {*ALWAYS_FREE, *lane_operations, "trunc"}


@pytest.mark.parametrize("cpu", ["znver3", "sifive-p670"])
def test_a_price_does_not_depend_on_what_was_priced_before(cpu):
    roots = [Generator(seed, widths=(5, 8, 32, 64), holes=0.05).root() for seed in range(150)]
    terms = postorder(roots)
    forwards, backwards = (
        type(load_model(cpu).prices)(load_model(cpu).operations, 128) for _ in "fb"
    )
    prices = [forwards.price(term) for term in terms]
    assert prices == [backwards.price(term) for term in reversed(terms)][::-1]
    assert all(min(load_model(cpu).program_cost([root])) >= 0 for root in roots)


@pytest.mark.parametrize(
    ("triple", "attributes", "name", "noted"),
    [
        ("", {}, "canonical", False),
        (X86, {}, "x86-64", False),
        (ARM, {}, "generic-aarch64", False),
        ("arm64-apple-macosx", {"target-cpu": "apple-m1"}, "apple-m1", False),
        (RISCV, {"target-features": "+m,+v,+zba,+zbb"}, "sifive-p670", False),
        (X86, {"target-cpu": "x86-64", "tune-cpu": "generic"}, "x86-64", False),
        (X86, {"target-cpu": "x86-64", "tune-cpu": "znver3"}, "x86-64", False),
        (X86, {"target-cpu": "x86-64-v3", "tune-cpu": "znver3"}, "znver3", False),
        (X86, {"target-cpu": "x86-64", "target-features": "+avx2"}, "x86-64-v3", True),
        (X86, {"target-cpu": "x86-64", "target-features": "+sse4.2"}, "x86-64-v2", True),
        (X86, {"target-cpu": "znver4", "target-features": "-sse4.1,-bmi"}, "x86-64", True),
        (X86, {"target-cpu": "znver2"}, "znver3", True),
        (X86, {"target-cpu": "kryo"}, "x86-64", True),
        ("powerpc64le-linux-gnu", {"target-cpu": "pwr9"}, "canonical", True),
        ("i686-linux-gnu", {}, "canonical", True),
    ],
)
def test_a_function_chooses_its_model(triple, attributes, name, noted):
    model, note = model_for(None, triple, attributes)
    assert (model.name, bool(note)) == (name, noted)


def test_a_named_cpu_overrides_the_function():
    assert model_for("kryo", X86, {"target-cpu": "znver3"}) == (load_model("kryo"), "")
    model, note = model_for("znver2", "", {})
    assert (model.name, model.cpu) == ("znver3", "znver2") and "nearest" in note
    model, note = model_for("pwr9", X86, {})
    assert model.is_canonical and "pwr9" in note
    assert [model_for("generic", triple, {})[0].architecture for triple in (X86, ARM)] == [
        "x86_64",
        "aarch64",
    ]


def test_native_is_a_model_for_this_machine():
    import platform

    assert load_model("native").architecture == platform.machine().replace("arm64", "aarch64")


def test_every_known_cpu_has_a_model_of_its_architecture():
    for architecture, cpus in known_cpus().items():
        assert {load_model(name).architecture for name in cpus.values()} == {architecture}
    assert {name for cpus in known_cpus().values() for name in cpus.values()} == {
        *shipped_names(),
        "canonical",
    }


def test_an_unknown_cpu_lists_near_names():
    with pytest.raises(InputError, match=r"did you mean.*neoverse-v2"):
        load_model("neoverse-v22")
    with pytest.raises(InputError, match=r"known: .*canonical"):
        load_model("%%%")


@pytest.mark.parametrize("name", shipped_names())
def test_shipped_files_are_valid_and_print_back_the_same(name):
    path = MODELS / f"{name}.toml"
    model = load_model(str(path))
    assert model.fingerprint == load_model(name).fingerprint
    assert path.read_text().endswith(format_model(model))


USER_MODEL = """\
version = 1
extends = "znver3"
mispredict-penalty = 30

[operations]
"select icmp x x" = "i32 i64: 5 7 2.5"
"zext x" = "i8>i32: 0 0 0"

[units]
Slow = "40 41"

[instructions]
"9 1 Slow*2" = "imull:r,r"
"""


def test_a_user_model_extends_a_shipped_one(tmp_path):
    path = tmp_path / "slow-select.toml"
    path.write_text(USER_MODEL)
    model, base = load_model(str(path)), load_model("znver3")
    assert (model.name, model.mispredict_penalty, model.cpu) == ("slow-select", 30, "znver3")
    for type, expected in (("i32", Cost(5, 7, 2.5)), ("i16", None)):
        x, y, z = inputs(type)
        select = apply("select", less(x, y), y, z)
        assert model.price(select) == (expected or base.price(select))
    assert model.timings["imull:r,r"].latency == 9
    assert model.timings["imulq:r,r"] == base.timings["imulq:r,r"]


def user_model(folder, text, base="znver3"):
    (folder / "mine.toml").write_text(f'version = 1\nextends = "{base}"\n{text}')
    return model_for(str(folder / "mine.toml"), "", {})


def ordinary_selects():
    x, y, z = inputs("i32")
    zero, total = constant(x.type, 0), apply("add", y, z)
    arms = ((x, y), (z, zero), (total, z), (constant(x.type, 7), constant(x.type, 40)))
    return [apply("select", test, *pair) for test in (less(x, y), less(x, zero)) for pair in arms]


def test_an_override_beats_more_exact_forms_and_prints_back(tmp_path):
    model, note = user_model(tmp_path, '[operations]\n"select icmp x x" = "i32: 1 9 2"')
    (tmp_path / "shown.toml").write_text(format_model(model))
    shown = load_model(str(tmp_path / "shown.toml"))
    assert not note and shown.fingerprint == model.fingerprint
    assert {each.price(s).latency for s in ordinary_selects() for each in (model, shown)} == {9}


@pytest.mark.parametrize(("cpu", "key"), [("znver3", "cmovgl:r,r"), ("kryo", "csel:w,w,w,i")])
def test_one_line_makes_conditional_moves_slow(tmp_path, cpu, key):
    model, base = user_model(tmp_path, "conditional-move-latency = 8", cpu)[0], load_model(cpu)
    change = model.timings[key].latency - base.timings[key].latency
    assert model.timings[key].latency == 8
    for term in (*ordinary_selects(), apply("umin", *inputs("i64", "xy"))):
        assert model.price(term).latency == base.price(term).latency + change
    vector = apply("umin", *inputs("<4 x i32>", "xy"))
    assert model.price(vector) == base.price(vector)
    with pytest.raises(InputError, match="has no conditional move"):
        user_model(tmp_path, "conditional-move-latency = 8", "sifive-u74")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[instructions]\n"4 1" = "cmovxx:r,r"', "`cmovxx:r,r`, so it may never apply; did you"),
        ('[instructions]\n"4 1" = "csel:w,w,w,i"', "no x86_64 model has"),
        ('[operations]\n"fadd x x" = "i32: 1 1 1"', "never applies to i32"),
        ('[operations]\n"add x lanes" = "v4i32 i64: 1 1 1"', "never applies to i64"),
        ('[operations]\n"select x not x" = "f32: 1 1 1"', "no operand of that type is `not`"),
        ('[units]\nSpare = "9"', "no instruction uses the unit `Spare`"),
    ],
)
def test_an_entry_that_never_applies_gets_a_note(tmp_path, text, message):
    assert message in user_model(tmp_path, text)[1]


@pytest.mark.parametrize("name", ["znver4", "neoverse-v2", "sifive-p670"])
def test_no_calibrated_entry_is_said_never_to_apply(tmp_path, name):
    tables = format_model(load_model(name)).partition("[operations]")
    assert user_model(tmp_path, "".join(tables[1:]), name)[1] == ""


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "in_order"),
    [
        (RISCV, "sifive-p550", "+zba,+zbb,-v", False),
        (RISCV, "xiangshan-nanhu", "+zba,+zbb,-v", False),
        (RISCV, "veyron-v1", "-zba,-zbb,-v", False),
        (RISCV, "sifive-x280", "+zba,+zbb,+v", True),
        (RISCV, "spacemit-x60", "+zba,+zbb,+v", True),
        (ARM, "thunderx", "", True),
        (ARM, "cortex-a520", "+sve2", True),
        (ARM, "oryon-1", "", False),
    ],
)
def test_the_nearest_model_has_the_same_kind_of_pipeline(triple, cpu, features, in_order):
    by_attributes, _ = model_for(None, triple, {"target-cpu": cpu, "target-features": features})
    assert load_model(cpu).in_order == by_attributes.in_order == in_order


def test_an_edit_to_an_extended_file_is_seen(tmp_path):
    (tmp_path / "base.toml").write_text(USER_MODEL)
    (tmp_path / "mine.toml").write_text('version = 1\nextends = "base.toml"\n')
    before = load_model(str(tmp_path / "mine.toml"))
    assert load_model(str(tmp_path / "mine.toml")) is before
    (tmp_path / "base.toml").write_text(USER_MODEL.replace("30", "31"))
    after = load_model(str(tmp_path / "mine.toml"))
    assert after.mispredict_penalty == 31 and after.fingerprint != before.fingerprint


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "", "key `version`: missing"),
        ("version = 1", "version = 2", "key `version`"),
        ("znver3", "znver33", "key `extends`: unknown CPU `znver33`; did you mean znver3"),
        ("znver3", "bad.toml", "key `extends`: the file extends itself"),
        ("znver3", "absent.toml", "key `extends`: cannot read"),
        ("znver3", "canonical", "key `extends`"),
        ('extends = "znver3"', "", "key `extends`: missing"),
        ("mispredict-penalty", "mispredict_penalty", "did you mean mispredict-penalty"),
        ("= 30", "= -1", "key `mispredict-penalty`: expected a whole number"),
        ("= 30", "= true", "key `mispredict-penalty`"),
        ("= 30", "= ", "bad.toml:3:22: not valid TOML"),
        ("mispredict-penalty = 30", 'cpu = "kryo"', "key `cpu`: LLVM has no x86_64 CPU"),
        ("mispredict-penalty = 30", 'triple = "aarch64"', "key `triple`"),
        ("select icmp", "selec icmp", "key `operations.'selec icmp x x'`: unknown operator"),
        ("icmp x x", "icmp x", "takes 3 operand"),
        ("icmp x x", "icmp x smal", "did you mean small"),
        ("zext x", "freeze x", "always free"),
        ("5 7 2.5", "5 7", "is not `TYPES: SIZE LATENCY THROUGHPUT`"),
        ("5 7 2.5", "5 nan 1", "`nan` is not a number"),
        ("i32 i64", "int", "`int` is not a type"),
        ("i8>i32", "i32", "a conversion takes pairs"),
        ('"i32 i64: 5 7 2.5"', "[5, 7, 2]", "expected text"),
        ("40 41", "many", "key `units.'Slow'`"),
        ("Slow*2", "Slo", "unknown unit `Slo`; did you mean Slow"),
        ("imull:r,r", "imull", "is not `MNEMONIC:OPERANDS`"),
    ],
)
def test_a_mistake_names_the_file_key_and_cause(tmp_path, old, new, message):
    path = tmp_path / "bad.toml"
    path.write_text(USER_MODEL.replace(old, new))
    with pytest.raises(InputError) as caught:
        load_model(str(path))
    assert str(caught.value).startswith(str(path)) and message in str(caught.value)


def damaged(random, text):
    pieces = ["|", ":", ">", " ", '"', "'", "\n", "=", "[", "]", ".", "0", "-", "*", "/", "é", "\0"]
    pieces += ["v0i8", "v9999i999999", "f128", "1e9", "9" * 5000, "\\n", "\\u0000", "٣", "x", "c"]
    pieces += ['\nname = ""\n', "\nissue-width = 1\n", "\nvector-bits = 0\n", "copy.", "value."]
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(text))
        end = start + random.choice((0, 0, 1, 1, 4))
        text = text[:start] + random.choice(("", random.choice(pieces))) + text[end:]
    return text


def fuzz(path, seeds):
    """Each damaged file is refused with a message, or else gives a model that works."""
    from eqsel.backend.schedule import estimate_cycles

    roots = [Generator(seed).root(2) for seed in range(4)]
    loaded = 0
    for seed in seeds:
        path.write_text(damaged(Random(seed), USER_MODEL))
        try:
            model = load_model(str(path))
        except InputError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error), seed
            continue
        loaded += 1
        assert model.weigh(model.program_cost(roots)) >= 0
        assert estimate_cycles(["\timull\t%esi, %edi"] * 3, model) > 0
    return loaded


def test_damaged_model_files(tmp_path):
    assert 5 < fuzz(tmp_path / "fuzzed.toml", range(400)) < 200


def test_the_commands_list_and_show_models(tmp_path):
    listed = [line.split()[0] for line in eqsel("targets").out.splitlines()[1:]]
    assert sorted(listed) == sorted([*shipped_names(), "canonical"])
    shown = eqsel("targets", "show", "cortex-a53")
    assert "nearest, cortex-a55" in shown.err
    (tmp_path / "shown.toml").write_text(shown.out)
    assert (
        load_model(str(tmp_path / "shown.toml")).fingerprint == load_model("cortex-a53").fingerprint
    )
    assert "did you mean" in eqsel("targets", "show", "znver", check=2).err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_model_file_is_decoded_as_ir_is(tmp_path, encoding):
    text = '# café\r\nversion = 1\r\nextends = "znver3"\r\nload-latency = 77\r\n'
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    assert load_model(str(tmp_path / "mine.toml")).load_latency == 77


@pytest.mark.parametrize("cpu", ["x86-64", "neoverse-v2", "sifive-u74"])
def test_a_select_of_structs_that_stay_in_use_has_a_price(cpu):
    model = load_model(cpu)
    x, y = (variable(name, struct_type(int_type(64), int_type(64))) for name in ("%x", "%y"))
    first = apply("select", variable("%c", I1), x, y)
    second = apply("select", variable("%d", I1), x, y)
    assert model.program_cost([first, second]).size >= 4
