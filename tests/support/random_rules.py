"""Random rule texts. Most are well-formed, many are well-typed, and few are true."""

from eqsel.ir.operators import OPERATORS
from eqsel.rules.expressions import ARITY
from eqsel.rules.pattern import BOUNDS, PREDICATE_FUNCTIONS, PROPERTIES

COMMON = ["add", "sub", "and", "xor", "shl", "select", "icmp", "zext", "trunc", "smin", "bitcast"]
LITERALS = ["0", "1", "-1", "7", "300", "007", "true", "false", "INT_MIN", "-0.0", "1.0", "inf"]
TYPES = ["i1", "i8", "i64", "i100", "int", "half", "double", "floating"]
FLAGS = ["nsw", "nuw", "exact", "nnan", "edge", "_"]
VIEWS = {"within": 3, "has-bits": 3, "own": 2, "not": 1, "sign-smear": 1}


def _detail(random, op):
    if op not in ("icmp", "fcmp"):
        return random.choice(["m", "m", "n", "3"])
    if random.random() < 0.15:
        name, count = random.choice(list(PREDICATE_FUNCTIONS.items()))
        return f"({name} {' '.join(_detail(random, op) for _ in range(count))})"
    return random.choice(["p", "ult", "ult", "eq" if op == "icmp" else "oeq"])


def _term(random, names, depth, top=False):
    def more(count):
        return " ".join(_term(random, names, depth - 1) for _ in range(count))

    dice = 1 if top else random.random()
    if dice < 0.1:
        return random.choice(LITERALS)
    if depth <= 0 or dice < 0.45:
        return random.choice(names)
    if dice < 0.5:
        return f"(the {random.choice(TYPES)} {more(1)})"
    if dice < 0.53:
        return f"(like {random.choice(names)} {more(1)})"
    if dice < 0.55:
        return f"({random.choice(['typed', 'like'])} t {more(1)})"
    if dice < 0.6:
        return f"({random.choice(['width', *BOUNDS])} {random.choice(names)})"
    if random.random() < 0.1:
        name, count = random.choice(list(VIEWS.items()))
        return f"({name} {more(count)})"
    op = random.choice(COMMON if random.random() < 0.6 else sorted(ARITY))
    words = [op]
    if random.random() < 0.05 and op in OPERATORS and OPERATORS[op].flags:
        words.append(random.choice(FLAGS))
    if op in ("icmp", "fcmp", "is.fpclass", "shufflevector", "extractvalue"):
        words.append(_detail(random, op))
    return f"({' '.join(words)} {more(ARITY[op])})"


def _guard(random, names):
    if random.random() < 0.5:
        name, count = random.choice(list(PROPERTIES.items()))
        return f"({name} {' '.join(random.choices(names, k=count))})"
    numbers = [name if name.isupper() else f"(width {name})" for name in names]
    op = random.choice(["icmp", "icmp", "fcmp"])
    operands = " ".join(_term(random, numbers, 1) for _ in range(2))
    return f"({op} {_detail(random, op)} {operands})"


def random_rule(random):
    left = _term(random, ["x", "y", "c", "A", "B"], 2, top=True)
    words = left.replace("(", " ").replace(")", " ").split()
    names = [name for name in "xycAB" if name in words] or ["x"]
    guards = " ".join(_guard(random, names) for _ in range(random.choice([0, 0, 1, 2])))
    statement = random.choice(["rewrite"] * 6 + ["birewrite", "infer"])
    if statement == "infer":
        left = f"({random.choice(BOUNDS)} {left})"
        names = [name if name.isupper() else f"(known-zeros {name})" for name in names]
    body = _term(random, ["a", "b"], 2, top=True)
    view = f"(view (own a b) {body})\n"
    rule = f"({statement} r {left} {_term(random, names, 2)}{guards and ' :when '}{guards})\n"
    return view + rule if "(own" in rule else rule


def damaged(random, text):
    """With one token dropped, doubled or replaced."""
    tokens = text.replace("(", " ( ").replace(")", " ) ").split()
    index = random.randrange(len(tokens))
    stray = ["(", ")", "()", ":for", ":when", '"', "\0", "é", "٣", "9" * 30, random.choice(tokens)]
    tokens[index] = random.choice(["", f"{tokens[index]} {tokens[index]}", random.choice(stray)])
    return " ".join(tokens)
