"""How often a model ranks two equivalent forms as the back end and llvm-mca do."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from eqsel.backend.baseline import instcombine
from eqsel.backend.judge import judge
from eqsel.backend.measure import Measurement, measure_variants
from eqsel.ir import flags as F
from eqsel.ir.instructions import Return
from eqsel.ir.terms import Term, apply, compare, constant, inputs_of, variable
from eqsel.ir.text.constants import parse_constant
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.render import render_body, render_function
from eqsel.ir.types import Type, int_type, parse_type
from eqsel.lab.calibrate.mca import total_cycles
from eqsel.targets.model import CpuModel

GOAL = 0.9
Tally = Counter[str]

_ROW = "{:14} {:9} {:>6} {:>5} {:>6} {:>7} {:>7} {:>9} {:>10}".format
HEADING = _ROW(
    "model", "pairs", "total", "tied", "traded", "ranked", "agreed", "cycles±1", "misjudged"
)
# Equivalent forms that calibration never sees. `x y z` are integers, `n m` integers half as wide,
# `f g h` floats, `c d` conditions. `K` and `L` are constants, `P` is 1 << `S`, and `TOP` is the
# width less one. The words of one `[a|b]` list are tried in turn; lists of the same length move
# together.
FAMILIES = """
(select c ([add|sub|or|xor] x y) x) = ([add|sub|or|xor] x (select c y 0))
    = ([add|sub|or|xor] x (and y (sext c)))
(select c ([add|or|xor] x K) x) = ([add|or|xor] x (select c K 0))
    = ([add|or|xor] x (and (sext c) K))
(select c (and x y) x) = (and x (select c y -1)) = (and x (or y (sext (xor c -1))))
(select c ([add|sub|mul|and|xor|umin] x y) ([add|sub|mul|and|xor|umin] x z))
    = ([add|sub|mul|and|xor|umin] x (select c y z))
(select c ([add|mul|and|or] x K) ([add|mul|and|or] x L)) = ([add|mul|and|or] x (select c K L))
(select c ([add|xor|lshr|shl] x S) ([add|xor|lshr|shl] y S)) = ([add|xor|lshr|shl] (select c x y) S)
(select c ([zext|sext] n) ([zext|sext] m)) = ([zext|sext] (select c n m))
(select c (trunc x) (trunc y)) = (trunc (select c x y))
(select c ([zext|sext] n) 0) = ([zext|sext] (select c n 0)) = (and ([zext|sext] n) (sext c))
(select c x y) = (xor y (and (xor x y) (sext c))) = (or (and x (sext c)) (and y (xor (sext c) -1)))
(select c K 0) = (and (sext c) K) = (mul (zext c) K)
(select c P 0) = (shl (zext c) S) = (and (sext c) P)
(select c -1 x) = (or (sext c) x)
(select c x 0) = (and (sext c) x) = (mul (zext c) x)
(select c (add x 1) x) = (add x (zext c)) = (sub x (sext c))
(select c (sub 0 x) x) = (sub (xor x (sext c)) (sext c)) = (mul x (select c -1 1))
(select c (xor x -1) x) = (xor x (sext c))
(select c (select d x y) y) = (select (and c d) x y)
(select c x (select d x y)) = (select (or c d) x y)
(and (xor c -1) (xor d -1)) = (xor (or c d) -1) = (select c 0 (xor d -1))
(select ([slt|sgt|ult|ugt] x y) x y) = ([smin|smax|umin|umax] x y)
    = (add y (and (sub x y) (sext ([slt|sgt|ult|ugt] x y))))
([smin|umax] ([sext|zext] n) ([sext|zext] m)) = ([sext|zext] ([smin|umax] n m))
    = (select ([slt|ugt] n m) ([sext|zext] n) ([sext|zext] m))
([smin|umax] ([smin|umax] x y) ([smin|umax] x z)) = ([smin|umax] x ([smin|umax] y z))
(add ([smin|umin] x y) ([smax|umax] x y)) = (add x y)
(smax x 0) = (and x (xor (ashr x TOP) -1)) = (select (slt x 0) 0 x)
(smin x 0) = (and x (ashr x TOP)) = (sub x (smax x 0))
(abs x) = (smax x (sub 0 x)) = (sub (xor x (ashr x TOP)) (ashr x TOP))
(usub.sat x y) = (sub (umax x y) y) = (select (ugt x y) (sub x y) 0) = (sub x (umin x y))
(uadd.sat x y) = (add (umin x (xor y -1)) y) = (or (add x y) (sext (ult (add x y) x)))
(sub (umax x y) (umin x y)) = (select (ugt x y) (sub x y) (sub y x))
    = (or (usub.sat x y) (usub.sat y x))
(select (slt x 0) K 0) = (and (ashr x TOP) K) = (mul (lshr x TOP) K)
(select (eq (and x P) 0) 0 1) = (and (lshr x S) 1) = (umin (and x P) 1)
(and (eq x 0) (eq y 0)) = (eq (or x y) 0) = (eq (umax x y) 0)
(or (slt x 0) (slt y 0)) = (slt (or x y) 0) = (slt (smin x y) 0)
(and ([slt|ult] x z) ([slt|ult] y z)) = ([slt|ult] ([smax|umax] x y) z)
(and (uge x 5) (ult x 50)) = (ult (add x -5) 45)
(or (eq x 8) (eq x 12)) = (eq (and x -5) 8) = (eq (or x 4) 12)
([eq|slt|ugt] (select c x y) z) = (select c ([eq|slt|ugt] x z) ([eq|slt|ugt] y z))
([slt|ult] ([sext|zext] n) ([sext|zext] m)) = ([slt|ult] n m)
(add (mul x y) (mul x z)) = (mul x (add y z))
(xor x y) = (sub (or x y) (and x y)) = (and (or x y) (xor (and x y) -1))
(select c (udiv x P) x) = (lshr x (select c S 0)) = (udiv x (select c P 1))
(select c ([fadd|fmul|fdiv] f g) ([fadd|fmul|fdiv] f h)) = ([fadd|fmul|fdiv] f (select c g h))
(select c ([fneg|fabs] f) ([fneg|fabs] g)) = ([fneg|fabs] (select c f g))
(select c (sitofp x) (sitofp y)) = (sitofp (select c x y))
"""
_TYPES = (
    "i8",
    "i16",
    "i32",
    "i32",
    "i64",
    "i64",
    "<16 x i8>",
    "<8 x i16>",
    "<4 x i32>",
    "<2 x i64>",
)
_CHOICE = re.compile(r"\[([^]]*)\]")

Tree = str | list["Tree"]


def families() -> Iterator[list[str]]:
    for line in FAMILIES.replace("\n    =", " =").strip().splitlines():
        yield line.split(" = ")


class FamilyMember:
    """One choice of types, constants and conditions for the names in a family."""

    def __init__(self, random: Random, forms: list[str]) -> None:
        self._random, self._turn = random, random.randrange(12)
        text = " ".join(forms)
        least = (
            32 if re.search(r"\bf\b|tofp", text) else 16 if re.search(r"\bn\b|trunc", text) else 8
        )
        self._type = random.choice([t for t in map(parse_type, _TYPES) if t.bits >= least])
        self._narrow = int_type(self._type.bits // 2, self._type.lanes)
        self._float = self._type.shaped(parse_type("float" if self._type.bits == 32 else "double"))
        shift = random.randrange(1, 7)
        self._numbers = {"S": shift, "P": 1 << shift, "TOP": self._type.bits - 1}
        self._numbers |= {name: random_number(random, self._type) for name in "KL"}
        self._names = {name: variable(f"%{name}", self._type) for name in "xyz"}
        self._names |= {name: variable(f"%{name}", self._narrow) for name in "nm"}
        self._names |= {name: variable(f"%{name}", self._float) for name in "fgh"}
        self._names |= {name: self._condition(name) for name in "cd"}

    def _condition(self, name: str) -> Term:
        random, type = self._random, self._type
        if not type.lanes and random.random() < 0.15:
            return variable(f"%{name}", int_type(1))
        left, right = (variable(f"%{name}{side}", type) for side in (0, 1))
        if random.random() < 0.5:
            right = constant(type, random.choice((0, random.randrange(2, 100))))
        predicates = ("eq", "ne", "slt", "sgt") + (() if right.splat == 0 else ("ult", "ugt"))
        return compare("icmp", F.ICMP[random.choice(predicates)], left, right)

    def term(self, form: str) -> Term:
        def choose(match: re.Match[str]) -> str:
            words = match[1].split("|")
            return words[self._turn % len(words)]

        stack: list[list[Tree]] = [[]]
        for token in re.findall(r"[()]|[^\s()]+", _CHOICE.sub(choose, form)):
            if token == "(":
                stack.append([])
            else:
                finished = stack.pop() if token == ")" else token
                stack[-1].append(finished)
        term = self._build(stack[0][0])
        assert isinstance(term, Term), form
        return term

    def _build(self, tree: Tree) -> Term | int:
        """A number stays one until its neighbours give it a type."""
        if isinstance(tree, str):
            return self._names.get(tree) or self._numbers.get(tree) or int(tree)
        op, parts = str(tree[0]), [self._build(part) for part in tree[1:]]
        peers = parts[1:] if op == "select" else parts
        type = next((part.type for part in peers if isinstance(part, Term)), self._type)
        args = [part if isinstance(part, Term) else constant(type, part) for part in parts]
        if op in F.ICMP:
            return compare("icmp", F.ICMP[op], args[0], args[1])
        casts = {
            "zext": self._type,
            "sext": self._type,
            "trunc": self._narrow,
            "sitofp": self._float,
        }
        return Term(op, casts[op], tuple(args)) if op in casts else apply(op, *args)


def random_number(random: Random, type: Type) -> int:
    """Never 0, and mostly small, as in real code."""
    limit = random.choice((8, 100, 100, 1 << 20))
    return random.choice((1, 1, 1, -1)) * random.randrange(2, min(limit, type.sign_bit))


Equivalents = tuple[Term, Term]

_RANDOM_TYPES = ("i8", "i32", "i32", "i64", "i64", "<4 x i32>", "<8 x i16>")
_BINARY = ("add", "sub", "and", "or", "xor", "mul", "smin", "smax", "umin", "umax")


def generated(seed: int, count: int) -> dict[str, list[Equivalents]]:
    random = Random(seed)
    return {"families": from_families(random, count), "random": _from_programs(random, count)}


def from_families(random: Random, count: int) -> list[Equivalents]:
    all_forms, pairs = list(families()), []
    for index in range(count):
        forms = all_forms[index % len(all_forms)]
        first, second = map(FamilyMember(random, forms).term, random.sample(forms, 2))
        pairs.append((first, second))
    return pairs


def _from_programs(random: Random, count: int) -> list[Equivalents]:
    """Random programs, each with what InstCombine makes of it, if that is anything new."""
    pairs: list[Equivalents] = []
    while len(pairs) < count:
        roots = [_random_program(random) for _ in range(count)]
        text = "".join(render_function(f"f{index}", root) for index, root in enumerate(roots))
        pairs += [pair for pair in combined(Module(text)) if pair[1].args]
    return pairs[:count]


def _random_program(random: Random) -> Term:
    type = parse_type(random.choice(_RANDOM_TYPES))
    values = [variable(f"%{name}", type) for name in "xyz"]

    def value() -> Term:
        return random.choice(values[-2:] if random.random() < 0.5 else values)

    def other(first: Term) -> Term:
        number = random.choice((0, 1, -1, random_number(random, type), random_number(random, type)))
        chosen = value()
        return constant(type, number) if chosen is first or random.random() < 0.35 else chosen

    for _ in range(random.randint(2, 4)):
        roll, first = random.random(), value()
        if roll < 0.55:
            test = compare("icmp", random.choice(list(F.ICMP.values())), first, other(first))
            arm = value()
            arms = random.sample((arm, other(arm)), 2)
            widened = Term(random.choice(("zext", "sext")), type, (test,))
            values.append(apply("select", test, *arms) if roll < 0.45 else widened)
        elif roll < 0.65:
            amount = constant(type, random.choice((1, 3, type.bits - 1)))
            values.append(apply(random.choice(("shl", "lshr", "ashr")), first, amount))
        else:
            values.append(apply(random.choice(_BINARY), first, other(first)))
    return values[-1]


def combined(module: Module) -> list[Equivalents]:
    """Each straight-line function that InstCombine changes, with what it becomes."""
    changed = {function.name: function for function in Module(instcombine(module.text())).functions}
    pairs = [
        (_as_term(function), _as_term(changed[function.name])) for function in module.functions
    ]
    return [(before, after) for before, after in pairs if before and after and before is not after]


def _as_term(function: Function) -> Term | None:
    """The returned value, with inputs named by position; None unless every step is modelled."""
    values = {
        parameter.name: variable(f"%{index:03}", parse_type(parameter.type))
        for index, parameter in enumerate(function.parameters)
    }

    def operand(type: Type, text: str) -> Term | None:
        return None if type.kind == "opaque" else values.get(text) or parse_constant(type, text)

    *body, last = function.instructions()
    for instruction in body:
        if not (operation := instruction.operation):
            return None
        args = [operand(*typed) for typed in operation.operands]
        if not all(args):
            return None
        values[instruction.name] = operation.term(tuple(filter(None, args)))
    ending = last.parsed
    return operand(*ending.value) if isinstance(ending, Return) and ending.value else None


class Observed(NamedTuple):
    term: Term
    code: Measurement
    cycles: int  # llvm-mca's


def _harness(root: Term, inputs: Sequence[Term]) -> str:
    """The result is stored, because returning it would add moves to whichever form is unlucky."""
    names = {term: f"%a{index}" for index, term in enumerate(inputs)}
    parameters = "".join(f"{term.type} {name}, " for term, name in names.items())
    lines, (result,) = render_body([root], names)
    if root.type.bits == 1:  # storing booleans would take packing
        type, ending = root.type.text, f"ret {root.type} {result}"
    else:
        type, ending = "void", f"store {root.type} {result}, ptr %out\n  ret void"
    body = "".join(f"  {line}\n" for line in [*lines, ending])
    return f"define {type} @f({parameters}ptr %out) nounwind {{\n{body}}}\n"


def observe(pairs: Sequence[Equivalents], model: CpuModel) -> list[tuple[Observed, Observed]]:
    """Compile both forms of each pair with the same parameters. Pairs that fail are left out."""
    texts = []
    for pair in pairs:
        inputs = sorted(inputs_of(pair), key=lambda term: term.detail.name)
        texts += [_harness(term, inputs) for term in pair]
    module = Module(f'target triple = "{model.triple}"\n' + "".join(texts))
    code = measure_variants(module, module.functions, model)
    compiled = [
        (term, found)
        for pair, first, second in zip(pairs, code[::2], code[1::2], strict=True)
        if first and second
        for term, found in zip(pair, (first, second), strict=True)
    ]
    cycles = total_cycles(model, [found.assembly for _, found in compiled]) if compiled else []
    observed = [Observed(*both, count) for both, count in zip(compiled, cycles, strict=True)]
    return list(zip(observed[::2], observed[1::2], strict=True))


def outcome(first: Observed, second: Observed, model: CpuModel) -> str:
    """A pair is ranked when one form is shorter or faster, and neither longer nor slower.

    A model that gives both forms the same weight has missed it.
    """
    length, time = first.code.instructions - second.code.instructions, first.cycles - second.cycles
    if not length and not time:
        return "tied"
    if length * time < 0:
        return "traded"
    weights = [model.cost([form.term], "speed") for form in (first, second)]
    return "agreed" if (weights[0] - weights[1]) * (length + time) > 1e-9 else "missed"


def _regresses(before: Observed, after: Observed) -> bool:
    """Longer and no faster, or much slower."""
    longer = after.code.instructions > before.code.instructions
    return (longer and after.cycles >= before.cycles) or after.cycles > 1.5 * before.cycles + 2


def tally(pairs: Sequence[Equivalents], model: CpuModel) -> Tally:
    counts = Tally()
    for first, second in observe(pairs, model):
        counts.update(("total", outcome(first, second, model)))
        for before, after in ((first, second), (second, first)):
            counts["close"] += abs(before.code.cycles - before.cycles) <= 1
            accepted = judge(before.code, after.code).outcome != "worse"
            counts["misjudged"] += accepted and _regresses(before, after)
    counts["ranked"] = counts["agreed"] + counts["missed"]
    return counts


def format_tally(model: str, group: str, counts: Tally) -> str:
    def share(part: int, whole: int) -> str:
        return f"{part / whole:.1%}" if whole else "-"

    return _ROW(
        model,
        group,
        *(counts[name] for name in ("total", "tied", "traded", "ranked")),
        share(counts["agreed"], counts["ranked"]),
        share(counts["close"], 2 * counts["total"]),
        counts["misjudged"],
    )
