"""Seeded random terms, select-heavy, with values to run them on and what they may return."""

from fractions import Fraction
from random import Random

from eqsel.ir import flags as F
from eqsel.ir.meaning import softfloat
from eqsel.ir.meaning.concrete import Concrete
from eqsel.ir.meaning.evaluate import evaluate, step
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import (
    Term,
    compare,
    constant,
    constant_lanes,
    negation,
    postorder,
    substitute,
    variable,
)
from eqsel.ir.types import int_type, parse_type, struct_type, vector_type

COMMON = ["add", "sub", "and", "or", "xor", "smin", "smax", "umin", "umax", "shl", "lshr", "mul"]
COMMON_FLOAT = ["fadd", "fsub", "fmul", "fneg", "fabs", "copysign", "minnum", "maxnum"]
SAME_SHAPE = {
    kind: [op.name for op in OPERATORS.values() if op.shape == "same" and op.operand_kind == kind]
    for kind in ("int", "float")
}


def random_word(random, type):
    """A bit pattern, often one at which some operator changes its behaviour."""
    if type.kind == "float":
        edges = [0, 1, type.infinity, type.infinity - 1, type.infinity | type.quiet_bit]
        edges += [type.infinity | 1, 1 << type.fraction_bits, random.getrandbits(type.bits)]
        near = softfloat.encode(type, Fraction(random.randint(0, 12), 2))
        power = softfloat.encode(type, Fraction(2 ** random.choice((7, 8, 31, 32, 63, 64))))
        word = random.choice([*edges, near, near, near, near + 1, power, power - 1])
        return word ^ random.choice((0, type.sign_bit))
    edge = random.choice((0, 0, type.sign_bit, type.bits, 1 << random.randrange(type.bits)))
    words = (edge, edge + random.randint(-2, 2), random.randrange(8), random.getrandbits(type.bits))
    return random.choice(words) & type.mask


def random_constant(random, type):
    return constant_lanes(type, [random_word(random, lane) for lane in type.lane_types])


def random_flags(random, op, type, chance=0.25):
    """Some of the flags that `op` may carry, short of those that make results inexact."""
    allowed = OPERATORS[op].flags & ~F.RELAXED
    if op == "select" and type.kind != "float":
        return 0
    return sum(bit for bit in F.FLAGS.values() if allowed & bit and random.random() < chance)


class Generator:
    """Terms over a few inputs of each type. `holes` is the share of undef and poison lanes."""

    def __init__(self, seed, widths=(8, 16, 32, 64), floats=("float", "double"), holes=0.0):
        self.random = random = Random(seed)
        self.holes = holes
        self.lanes = random.choice((0, 0, 0, 2, 4))
        self.ints = [int_type(bits, self.lanes) for bits in random.sample(widths, 2)]
        self.floats = [vector_type(parse_type(name), self.lanes) for name in floats]
        self.floats = self.floats if random.random() < 0.3 else []
        self.bool = int_type(1, self.lanes)
        self.made = []

    def root(self, depth=3):
        return self.operation(self.random.choice([*self.ints, *self.floats, self.bool]), depth)

    def constant(self, type):
        random = self.random
        if random.random() < 0.8:
            lanes = constant(type, random_word(random, type.scalar)).detail
        else:
            lanes = random_constant(random, type).detail
        holes = ("undef", "poison")
        lanes = [random.choice(holes) if random.random() < self.holes else x for x in lanes]
        return constant_lanes(type, lanes)

    def input(self, type):
        name = f"%{self.random.choice('xxyz')}.{type.scalar}.{type.lanes}"
        return variable(name, type, noundef=name[1] == "z")

    def term(self, type, depth):
        random, earlier = self.random, [term for term in self.made if term.type is type]
        if earlier and random.random() < 0.3:
            return random.choice(earlier)
        if depth > 0 and random.random() < 0.85:
            term = self.operation(type, depth)
        else:
            term = self.constant(type) if random.random() < 0.3 else self.input(type)
        self.made.append(term)
        return term

    def build(self, op, type, *args, detail=None):
        return Term(op, type, args, random_flags(self.random, op, type), detail)

    def operation(self, type, depth):
        makers = [self.select] * 3 + [self.plain] * 4 + [self.cast, self.cast, self.rare]
        if type.is_bool:
            makers = [self.comparison] * 6 + [self.logic, self.logic, self.select]
        return self.random.choice(makers)(type, depth - 1)

    def comparison(self, type, depth, left=None, right=None):
        random = self.random
        left = left or self.term(random.choice(self.ints + self.floats), depth)
        right = right or random.choice((self.constant(left.type), self.term(left.type, depth)))
        op = "fcmp" if left.type.kind == "float" else "icmp"
        predicate = random.choice(list(F.PREDICATES[op].values()))
        return compare(op, predicate, left, right, random_flags(random, op, type, 0.1))

    def logic(self, type, depth):
        a, b = self.term(type, depth), self.term(type, depth)
        forms = [negation(a), self.build(self.random.choice(("and", "or", "xor")), type, a, b)]
        forms += [Term("select", type, (a, b, constant(type, 0)))]
        return self.random.choice([*forms, Term("select", type, (a, constant(type, 1), b))])

    def select(self, type, depth):
        random, a, b = self.random, self.term(type, depth), self.term(type, depth)
        shape = random.random()
        condition = self.term(self.bool, max(depth, 1))
        if shape < 0.35 and not type.is_bool:  # like min and max, or a guard on one arm
            condition = self.comparison(self.bool, depth, a, random.choice((b, b, None)))
        elif shape < 0.6 and a.args and a.op != "freeze":  # the arms differ in one operand
            args, index = list(a.args), random.randrange(len(a.args))
            args[index] = self.term(args[index].type, 0)
            b = a.with_args(args)
        return self.build("select", type, condition, *random.sample((a, b), 2))

    def plain(self, type, depth):
        common = COMMON_FLOAT if type.kind == "float" else COMMON
        op = self.random.choice(common if self.random.random() < 0.7 else SAME_SHAPE[type.kind])
        op = "bitreverse" if op == "bswap" and type.bits % 16 else op
        return self.build(op, type, *[self.term(type, depth) for _ in range(OPERATORS[op].arity)])

    def cast(self, type, depth):
        others = [each for each in (*self.ints, *self.floats, self.bool) if each is not type]
        source = self.random.choice(others)
        grows = source.bits < type.bits
        ops = {
            ("int", "int"): ["zext", "sext"] if grows else ["trunc"],
            ("int", "float"): ["sitofp", "uitofp"],
            ("float", "int"): ["fptosi", "fptoui", "fptosi.sat", "fptoui.sat"],
            ("float", "float"): ["fpext" if grows else "fptrunc"],
        }[source.kind, type.kind] + ["bitcast"] * (source.bits == type.bits)
        return self.build(self.random.choice(ops), type, self.term(source, depth))

    def rare(self, type, depth):
        random, a, b = self.random, self.term(type, depth), self.term(type, depth)
        forms = [Term("freeze", type, (a,), detail=f"f{len(self.made)}")]
        if type.kind == "int":
            op = f"{random.choice('su')}{random.choice(('add', 'sub', 'mul'))}.with.overflow"
            pair = Term(op, struct_type(type, self.bool), (a, b))
            fields = [
                Term("extractvalue", f, (pair,), 0, (i,)) for i, f in enumerate(pair.type.fields)
            ]
            forms.append(Term("select", type, (fields[1], self.constant(type), fields[0])))
        if type.lanes:
            mask = tuple(random.randrange(2 * type.lanes) for _ in range(type.lanes))
            index = constant(int_type(32), random.randrange(type.lanes))
            lane = Term("extractelement", type.scalar, (b, index))
            forms.append(Term("shufflevector", type, (a, b), detail=mask))
            forms.append(Term("insertelement", type, (a, lane, constant(index.type, 0))))
        return random.choice(forms)

    def mutated(self, root):
        """`root` with one small change, of a kind that is sometimes a refinement."""
        random = self.random
        term = random.choice([each for each in postorder([root]) if each.args])
        args, type = term.args, term.type
        frozen = [Term("freeze", arg.type, (arg,), detail="new") for arg in args]
        forms = [term.with_flags(0), term.with_flags(random_flags(random, term.op, type, 0.5))]
        forms += [arg for arg in args if arg.type is type]
        forms += [term.with_args(frozen), Term("freeze", type, (term,), detail="new")]
        if not type.fields:
            forms.append(self.constant(type))
        if len(args) == 2 and args[0].type is args[1].type:
            forms.append(term.with_args(args[::-1]))
        if term.op == "select":
            condition, a, b = args
            forms.append(term.with_args((negation(condition), b, a)))
            if type.is_bool:
                forms += [Term("and", type, (condition, a)), Term("or", type, (condition, b))]
            if a.args and (a.op, [x.type for x in a.args]) == (b.op, [x.type for x in b.args]):
                pairs = zip(a.args, b.args, strict=True)
                picks = [
                    x if x is y else Term("select", x.type, (condition, x, y)) for x, y in pairs
                ]
                forms += [a.with_args(picks)] * 4 * all(p.type.lanes == type.lanes for p in picks)
        for index, arg in enumerate(args):
            if arg.op == "select" and arg.type.lanes == type.lanes and not type.fields:
                arms = [
                    term.with_args((*args[:index], arm, *args[index + 1 :])) for arm in arg.args[1:]
                ]
                forms += [Term("select", type, (arg.args[0], *arms))] * 3
        return substitute([root], {term: random.choice(forms)})[0]


class Choosing(Concrete):
    """Makes its free choices at random."""

    def __init__(self, seed):
        super().__init__()
        self.random = Random(seed)

    def choose(self, bits, part=None):
        return self.random.getrandbits(bits)


def run_term(root, arguments, domain=None):
    """One result of `root`, given a constant for each input; None for undefined behaviour."""
    domain = domain or Concrete()
    values = {term: step(domain, value, ()) for term, value in arguments.items()}
    if evaluate(domain, [root], values):
        return None
    return constant_lanes(root.type, ["poison" if x.poison else x.word for x in values[root]])


def expected_lanes(root, arguments):
    """What each lane of `root` must be: a word, "nan" for any NaN, or None where that is open.

    None in place of the list means that running it may be undefined behaviour.
    """
    chooses = any(
        t.args and (OPERATORS[t.op].hazard == "choice" or t.flags & F.NSZ)
        for t in postorder([root])
    )
    domains = [Concrete(), *map(Choosing, range(24 * chooses))]
    results = [run_term(root, arguments, domain) for domain in domains]
    if None in results:
        return None
    lanes = zip(*map(comparable_lanes, results), strict=True)
    return [seen[0] if len(set(seen)) == 1 and seen[0] != "poison" else None for seen in lanes]


def comparable_lanes(value):
    return [
        "nan"
        if type.kind == "float" and lane != "poison" and lane & ~type.sign_bit > type.infinity
        else lane
        for type, lane in zip(value.type.lane_types, value.detail, strict=True)
    ]


def agrees(expected, value):
    pairs = zip(expected, comparable_lanes(value), strict=True)
    return all(wanted in (None, found) for wanted, found in pairs)
