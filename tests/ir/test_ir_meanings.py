"""Every operator means the same to constant folding, to Z3 and to this machine."""

from random import Random

import pytest
from jit import Jit
from random_ir import agrees, expected_lanes, random_constant, random_flags, run_term

from eqsel.ir import flags as F
from eqsel.ir.meaning.concrete import fold
from eqsel.ir.meaning.evaluate import step
from eqsel.ir.operators import OPERATORS, can_make_poison
from eqsel.ir.terms import Term, constant, constant_lanes, inputs_of, variable
from eqsel.ir.text.constants import parse_constant, render_constant
from eqsel.ir.text.reader import read_module
from eqsel.ir.text.render import render_function, show, spell_out
from eqsel.ir.types import int_type, parse_type, struct_type, vector_type
from eqsel.verify.smt.abstraction import lemmas
from eqsel.verify.smt.encoding import has_encoding
from eqsel.verify.smt.formulas import Formulas, reachable, run
from eqsel.verify.smt.solver import Smt
from eqsel.verify.smt.symbolic import Symbolic

TYPES = {
    "int": [parse_type(text) for text in ("i1", "i5", "i16", "i64", "i80", "<2 x i32>")],
    "float": [parse_type(text) for text in ("half", "float", "double", "<2 x float>")],
}


def signatures(operator, random):
    """(result type, operand types, detail) for instances of an operator."""
    op, i8, pair = operator.name, int_type(8), parse_type("{ i8, <2 x float> }")
    vector, bools = parse_type("<4 x i16>"), int_type(1, 4)
    yield from {
        "select": [
            (vector, [bools, vector, vector], None),
            (pair.fields[1], [bools.scalar, *pair.fields[1:] * 2], None),
        ],
        "ptradd": [(parse_type("ptr"), [parse_type("ptr"), int_type(64)], None)],
        "freeze": [(vector, [vector], "%v0")],
        "bitcast": [
            (parse_type(to), [parse_type(source)], None)
            for a, b in [("<4 x i16>", "double"), ("<3 x i8>", "<2 x i12>"), ("<8 x i1>", "i8")]
            for source, to in ((a, b), (b, a))
        ],
        "extractelement": [(vector.scalar, [vector, i8], None)],
        "insertelement": [(vector, [vector, vector.scalar, i8], None)],
        "shufflevector": [(parse_type("<3 x i16>"), [vector, vector], (6, -1, 1))],
    }.get(op, [])
    for type in TYPES.get(operator.operand_kind, []):
        operands, test = [type] * operator.arity, int_type(1, type.lanes)
        if op.endswith("with.overflow"):
            yield struct_type(type, test), operands, None
        elif operator.shape == "same" and (op != "bswap" or type.bits % 16 == 0):
            yield type, operands, None
        elif operator.shape == "test":
            masks = random.sample(range(1024), 4) if op == "is.fpclass" else [None]
            details = F.PREDICATES[op].values() if op in F.PREDICATES else masks
            yield from ((test, operands, detail) for detail in details)
        elif operator.shape == "reduce":
            yield type.scalar, [type.scalar, vector_type(type.scalar, 4)][-operator.arity :], None
        elif operator.shape == "convert":
            for result in TYPES[operator.result_kind][:-1]:
                wrong_way = result.bits <= type.bits if "ext" in op else result.bits >= type.bits
                resizes = op.endswith(("ext", "trunc"))
                if not (resizes and wrong_way) and not (op.endswith("cmp") and result.is_bool):
                    yield type.shaped(result), operands, None


def instances(op):
    random, terms = Random(op), []
    for type, operands, detail in signatures(OPERATORS[op], random):
        args = tuple(variable(f"%a{index}", each) for index, each in enumerate(operands))
        terms += [
            Term(op, type, args, flags, detail)
            for flags in (0, random_flags(random, op, type, 0.6))
        ]
    if op in ("extractvalue", "insertvalue"):
        a, b = variable("%a0", int_type(8, 2)), variable("%a1", int_type(8, 2))
        pair = Term("uadd.with.overflow", struct_type(a.type, int_type(1, 2)), (a, b))
        field = Term("extractvalue", pair.type.fields[1], (pair,), 0, (1,))
        terms = [field if op == "extractvalue" else Term(op, pair.type, (pair, b), 0, (0,))]
    assert terms
    return list(dict.fromkeys(terms))


def samples(term, count):
    random = Random(show(term))
    for _ in range(count):
        yield {each: random_constant(random, each.type) for each in inputs_of([term])}


def has_signalling_nan(arguments):
    return any(
        value.type.kind == "float"
        and 0 < (lane & ~value.type.sign_bit) - value.type.infinity < value.type.quiet_bit
        for value in arguments.values()
        for lane in value.detail
    )


@pytest.mark.parametrize("op", OPERATORS)
def test_folding_agrees_with_the_machine(op):
    # LLVM's x86 back end aborts on canonicalize of a two-lane vector.
    terms = [term for term in instances(op) if op != "canonicalize" or not term.type.lanes]
    jit = Jit("".join(render_function(f"f{index}", term) for index, term in enumerate(terms)))
    compared = 0
    for index, term in enumerate(terms):
        for arguments in samples(term, 6 if OPERATORS[op].hazard == "choice" else 25):
            expected = expected_lanes(term, arguments)
            # C libraries disagree on what fmin and fmax do with these.
            if expected and not (
                op.endswith(("num", "fmin", "fmax")) and has_signalling_nan(arguments)
            ):
                found = jit.run(f"f{index}", arguments.values())
                assert agrees(expected, found), (term, term.type, arguments, expected, found)
                compared += any(lane is not None for lane in expected)
    assert compared


@pytest.mark.parametrize("op", OPERATORS)
def test_formulas_and_z3_agree_with_folding(op):
    smt = Smt()
    for term in Random(op).sample(instances(op), min(len(instances(op)), 8)):
        formulas = Formulas()
        d = Symbolic(formulas)
        values = {each: step(d, constant(each.type, "undef"), ()) for each in inputs_of([term])}
        operands = [values.get(a) or step(d, a, [values[b] for b in a.args]) for a in term.args]
        lanes = step(d, term, operands)
        order = reachable(node for lane in lanes for node in lane)
        truths = list(lemmas([node for node in order if node.args], ()))
        for arguments in samples(term, 6):
            given = {
                lane.word: word
                for each, value in arguments.items()
                for lane, word in zip(values[each], value.detail, strict=True)
            }
            found = run(order, given)
            words = ["poison" if found[lane.poison] else found[lane.word] for lane in lanes]
            assert run_term(term, arguments) in (None, constant_lanes(term.type, words))
            for truth in truths:
                assert run(reachable([truth]), given)[truth], (term, arguments)
            if all(map(has_encoding, order)):
                assert values_in_z3(smt, order, found) == found, (term, term.type, arguments)


def values_in_z3(smt, order, given):
    import z3

    encoder, asts, values = smt._open(), {}, {}
    for node in order:
        if node.op == "var":
            ast = encoder.number(node.bits, given[node])
        else:
            ast = encoder.operation(node, [asts[arg] for arg in node.args])
        asts[node] = ast = z3.Z3_simplify(encoder.context, ast)
        if node.bits:
            values[node] = int(z3.Z3_get_numeral_string(encoder.context, ast))
        else:
            values[node] = {1: 1, -1: 0}[z3.Z3_get_bool_value(encoder.context, ast)]
    return values


@pytest.mark.parametrize("op", OPERATORS)
def test_the_table_knows_which_operations_can_make_poison(op):
    for term in instances(op):
        if not can_make_poison(term):
            for arguments in samples(term, 5):
                result = run_term(term, arguments)
                assert result is None or "poison" not in result.detail, (term, arguments)


@pytest.mark.parametrize("op", [op for op in OPERATORS if op != "ptradd"])  # that is an Address
def test_instructions_decode_to_the_terms_they_were_rendered_from(op):
    terms = instances(op)
    module = read_module("".join(render_function(f"f{i}", term) for i, term in enumerate(terms)))
    for term, function in zip(terms, module.functions, strict=True):
        values = {each.detail.name: each for each in inputs_of([term])}
        *body, _ = function.instructions()
        for instruction in body:
            operation = instruction.operation
            args = tuple(values[name] for _, name in operation.operands)
            values[instruction.name] = operation.term(args)
        assert values[body[-1].name] is spell_out([term])[0]


@pytest.mark.parametrize(
    "text",
    [
        "i1",
        "i7",
        "i200",
        "half",
        "bfloat",
        "float",
        "double",
        "fp128",
        "<3 x float>",
        "{ i8, <2 x half> }",
    ],
)
def test_constants_survive_printing_by_llvm(text):
    random, type = Random(text), parse_type(text)
    values = [random_constant(random, type) for _ in range(40)]
    values += [constant(type, lane) for lane in (0, "undef", "poison")]
    module = read_module("".join(render_function(f"f{i}", each) for i, each in enumerate(values)))
    for value, function in zip(values, module.functions, strict=True):
        printed = function.blocks[0].terminator.text.removeprefix(f"ret {type} ")
        assert parse_constant(type, printed) is value, (render_constant(value), printed)


@pytest.mark.parametrize(
    ("op", "flags", "last_defined", "first_poison"),
    [
        ("add", F.NSW, (126, 1), (127, 1)),
        ("add", F.NUW, (254, 1), (255, 1)),
        ("sub", F.NSW, (-1, -128), (0, -128)),
        ("sub", F.NUW, (1, 1), (0, 1)),
        ("mul", F.NSW, (-64, 2), (64, 2)),
        ("mul", F.NUW, (15, 17), (16, 16)),
        ("shl", 0, (1, 7), (0, 8)),
        ("shl", F.NSW, (-1, 7), (1, 7)),
        ("shl", F.NUW, (1, 7), (2, 7)),
        ("lshr", F.EXACT, (4, 2), (6, 2)),
        ("ashr", 0, (1, 7), (0, 8)),
        ("sdiv", F.EXACT, (-6, 3), (-7, 3)),
        ("or", F.DISJOINT, (1, 2), (3, 2)),
        ("abs", F.EDGE, (-127,), (-128,)),
        ("cttz", F.EDGE, (1,), (0,)),
        ("ushl.sat", 0, (9, 7), (0, 8)),
    ],
)
def test_where_poison_begins(op, flags, last_defined, first_poison):
    def result(values):
        args = tuple(constant(int_type(8), value) for value in values)
        return fold(Term(op, int_type(8), args, flags)).detail[0]

    assert isinstance(result(last_defined), int)
    assert result(first_poison) == "poison"
