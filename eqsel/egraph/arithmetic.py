"""Constant arithmetic as egglog primitives.

A constant of up to 64 bits is its sign-extended value. egglog's `+` and `-` fail on overflow, so
they are only applied where none can occur; `*` and `/` may fail, and the rule then does not fire.
"""

from __future__ import annotations

from eqsel.egraph.packing import (
    EXPONENT_SHIFT,
    SCALAR_MASK,
    SPARE_MASK,
    WIDTH_MASK,
    WIDTH_SHIFT,
    pack_scalar,
)
from eqsel.ir import flags as F
from eqsel.ir.types import parse_type, signed
from eqsel.rules.instances import literal_value
from eqsel.rules.pattern import FLOAT_LITERAL, Detail

MIN, MAX = str(-(1 << 63)), str((1 << 63) - 1)


class Query:
    """The facts that a rule matches, with each computed value named once."""

    def __init__(self) -> None:
        self.facts: dict[str, None] = {}
        self._names: dict[str, str] = {}
        self._count = 0

    def require(self, fact: str) -> None:
        self.facts[fact] = None

    def fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}_{self._count}"

    def name(self, expression: str) -> str:
        if not expression.startswith("("):
            return expression
        if expression not in self._names:
            self._names[expression] = self.fresh("k")
            self.require(f"(= {self._names[expression]} {expression})")
        return self._names[expression]

    def text(self) -> str:
        return " ".join(self.facts)


class Arithmetic:
    """Expressions over constants of the scalar type packed in `type`."""

    def __init__(self, query: Query, type: str) -> None:
        self.query, self.type = query, type

    def _field(self, mask: int, shift: int = 0) -> str:
        if self.type.isdigit():
            return str((int(self.type) & mask) >> shift)
        masked = f"(& {self.type} {mask})"
        return self.query.name(f"(>> {masked} {shift})" if shift else masked)

    @property
    def width(self) -> str:
        return self._field(WIDTH_MASK, WIDTH_SHIFT)

    @property
    def spare(self) -> str:
        """The unused high bits. Asking for them limits the rule to 64 bits."""
        if not self.type.isdigit() or int(self.width) > 64:
            self.query.require(f"(<= {self.width} 64)")
        return self._field(SPARE_MASK)

    def wrap(self, a: str, any_width: bool = False) -> str:
        spare = self._field(SPARE_MASK) if any_width else self.spare
        return a if spare == "0" else self.query.name(f"(>> (<< {a} {spare}) {spare})")

    def unsigned(self, a: str) -> str:
        """Zero-extended; still negative for a 64-bit value with its top bit set."""
        return self.query.name(f"(& {a} (not-i64 (<< (>> {MIN} {self.spare}) 1)))")

    def _exponent(self, shift: int) -> str:
        """Ones in the exponent field, without its top `shift` bits."""
        bits = self._field(15 << EXPONENT_SHIFT, EXPONENT_SHIFT)
        top = f"(>> {MAX} (+ {self.spare} {shift}))"
        return self.query.name(f"(^ {top} (>> {MAX} (+ {self.spare} {bits})))")

    def literal(self, name: str) -> str:
        if name in ("true", "-1"):
            return "-1"
        if name in ("false", "0", "0.0"):
            return "0"
        if name in ("INT_MIN", "-0.0", "INT_MAX"):
            return self.query.name(f"(>> {MAX if name == 'INT_MAX' else MIN} {self.spare})")
        if name in ("inf", "1.0"):
            return self._exponent(1 if name == "1.0" else 0)
        if name in ("-inf", "-1.0"):
            return self.apply("fneg", self.literal(name[1:]))
        return self._rounded(name) if FLOAT_LITERAL.fullmatch(name) else self.wrap(name, True)

    def _rounded(self, decimal: str) -> str:
        """Its bits in each format, all but one masked off."""
        self.query.require(f"(<= {self.width} 64)")
        bits = "0"
        for type in map(parse_type, ("half", "bfloat", "float", "double")):
            code = pack_scalar("float", type.bits, type.exponent_bits)
            mask = f"(- (min (^ {self._field(SCALAR_MASK)} {code}) 1) 1)"
            bits = f"(| {bits} (& {mask} {signed(literal_value(decimal, type), type.bits)}))"
        return self.query.name(bits)

    def apply(self, op: str, a: str, b: str = "") -> str:
        return self.query.name(self._apply(op, a, b))

    def _apply(self, op: str, a: str, b: str) -> str:
        simple = {"and": "&", "or": "|", "xor": "^", "smin": "min", "smax": "max"}
        if op in simple:
            return f"({simple[op]} {a} {b})"
        if op in ("umin", "umax"):
            return f"(^ ({op[1:]} (^ {a} {MIN}) (^ {b} {MIN})) {MIN})"
        if op == "add":
            return self.wrap(f"(^ (+ (| {a} {MIN}) (& {b} {MAX})) (& (^ (not-i64 {a}) {b}) {MIN}))")
        if op == "sub":
            return self.wrap(f"(^ (- (& {a} {MAX}) (& {b} {MAX})) (& (^ {a} {b}) {MIN}))")
        if op == "mul":
            return self.wrap(f"(* {a} {b})")
        if op in ("shl", "lshr", "ashr"):
            return self._shift(op, a, b)
        if op in ("udiv", "urem", "sdiv", "srem"):
            return self._divide(op, a, b)
        if op == "abs":
            sign = self.query.name(f"(>> {a} 63)")
            return self.apply("sub", self.query.name(f"(^ {a} {sign})"), sign)
        if op in ("fneg", "fabs"):
            return (
                f"(^ {a} {self.literal('INT_MIN')})"
                if op == "fneg"
                else f"(& {a} {self.literal('INT_MAX')})"
            )
        lowest = self.query.name(f"(& {a} {self.apply('sub', '0', a)})") if op == "cttz" else a
        # The position of the highest set bit; zero has none.
        self.query.require(f"(!= {a} 0)")
        half = self.query.name(f"(& (>> {self.unsigned(lowest)} 1) {MAX})")
        top = f"(+ (log2 (max {half} 1)) (min {half} 1))"
        return self.wrap(top if op == "cttz" else f"(- (- {self.width} 1) {top})")

    def _shift(self, op: str, a: str, b: str) -> str:
        amount = self.unsigned(b)
        self.query.require(f"(>= {amount} 0)")
        self.query.require(f"(< {amount} {self.width})")
        if op == "shl":
            return self.wrap(f"(<< {a} {amount})")
        if op == "ashr":
            return f"(>> {a} {amount})"
        high = f"(<< (>> (>> {MIN} {self.spare}) {amount}) 1)"
        return self.wrap(f"(& (>> {a} {amount}) (not-i64 {high}))")

    def _divide(self, op: str, a: str, b: str) -> str:
        if op[0] == "u":
            a, b = self.unsigned(a), self.unsigned(b)
            self.query.require(f"(>= (| {a} {b}) 0)")
        else:
            self.query.require(f"(!= {b} -1)")
        return self.wrap(f"({'/' if op.endswith('div') else '%'} {a} {b})")

    def convert(self, op: str, source: Arithmetic, a: str) -> str:
        if op in ("sext", "bitcast"):
            return a
        if op in ("zext", "trunc"):
            return self.wrap(source.unsigned(a) if op == "zext" else a)
        # Floats convert only where that is exact and the value is zero or ordinary.
        if op.endswith("itofp"):
            number = self.query.name(source.unsigned(a) if op[0] == "u" else a)
            self.query.require(f"(> {number} {-1 if op[0] == 'u' else MIN})")
            return self._compose(number, self.query.name(f"(abs {number})"), "0")
        significand, scale = source._decompose(a)
        if op in ("fpext", "fptrunc"):
            return self._compose(a, significand, scale)
        size = self._scaled(significand, scale)
        number = self.query.name(f"(* {size} (| (>> {a} 63) 1))")
        wrapped = self.wrap(number)
        self.query.require(f"(= {number} {self.unsigned(wrapped) if op == 'fptoui' else wrapped})")
        self.query.require(f"(> {number} {-1 if op == 'fptoui' else MIN})")
        return wrapped

    def _format(self) -> tuple[str, str]:
        """The number of fraction bits, and the exponent's bias."""
        bits = self._field(15 << EXPONENT_SHIFT, EXPONENT_SHIFT)
        fraction = self.query.name(f"(- (- 63 {self.spare}) {bits})")
        return fraction, self.query.name(f"(- (<< 1 (- {bits} 1)) 1)")

    def _scaled(self, size: str, scale: str) -> str:
        """size * 2**scale, where no bit is lost."""
        name = self.query.name
        up, down = name(f"(min (max {scale} 0) 63)"), name(f"(min (max (- 0 {scale}) 0) 63)")
        result = name(f"(>> (<< {size} {up}) {down})")
        self.query.require(f"(= (>> (<< {result} {down}) {up}) {size})")
        self.query.require(f"(>= {result} 0)")
        return result

    def _decompose(self, a: str) -> tuple[str, str]:
        """The magnitude as significand * 2**scale."""
        name, (fraction, bias) = self.query.name, self._format()
        size = self.apply("fabs", a)
        exponent = name(f"(>> {size} {fraction})")
        self.query.require(f"(<= {exponent} (* 2 {bias}))")
        significand = name(f"(- {size} (<< (max (- {exponent} 1) 0) {fraction}))")
        return significand, name(f"(- (max {exponent} 1) (+ {bias} {fraction}))")

    def _compose(self, sign: str, size: str, scale: str) -> str:
        """The float size * 2**scale, with the sign of the integer `sign`."""
        name, (fraction, bias) = self.query.name, self._format()
        top, nonzero = name(f"(log2 (max {size} 1))"), name(f"(min {size} 1)")
        below = name(f"(* {nonzero} (- (+ (+ {top} {scale}) {bias}) 1))")
        self.query.require(f"(>= {below} 0)")
        self.query.require(f"(< {below} (* 2 {bias}))")
        significand = self._scaled(size, name(f"(- {fraction} {top})"))
        negative = f"(& (>> {sign} 63) {self.literal('INT_MIN')})"
        return name(f"(| (+ (<< {below} {fraction}) {significand}) {negative})")

    def test(self, op: str, predicate: str, a: str, b: str) -> str:
        """A bool expression."""
        if op == "icmp":
            return self._icmp(predicate, a, b)
        if op == "fcmp":
            return self._fcmp(predicate, a, b)
        if op == "usub.overflow":
            return self._icmp(str(F.LESS), a, b)
        result = self.apply(op[1:4], a, b)
        if op == "uadd.overflow":
            return self._icmp(str(F.LESS), result, a)
        other = f"(^ {result} {b})" if op == "sadd.overflow" else f"(^ {a} {b})"
        return f"(bool-< (& (^ {result} {a}) {other}) 0)"

    def _icmp(self, predicate: str, a: str, b: str) -> str:
        if not predicate.isdigit():
            flip = self.query.name(f"(<< (- 1 (>> {predicate} 3)) 63)")
        else:
            flip = "0" if int(predicate) & F.SIGNED or int(predicate) in (1, 6) else MIN
        if flip != "0":
            a, b = self.query.name(f"(^ {a} {flip})"), self.query.name(f"(^ {b} {flip})")
        return _outcome(predicate, a, b)

    def _fcmp(self, predicate: str, a: str, b: str) -> str:
        sizes = [self.apply("fabs", x) for x in (a, b)]
        ranks = [
            self.query.name(f"(* {size} (| (>> {x} 63) 1))")
            for size, x in zip(sizes, (a, b), strict=True)
        ]
        unordered = f"(bool-> (max {sizes[0]} {sizes[1]}) {self.literal('inf')})"
        wanted = f"(bool->= {predicate} {F.UNORDERED})"
        return (
            f"(or (and {unordered} {wanted}) (and (not {unordered}) {_outcome(predicate, *ranks)}))"
        )


def _outcome(predicate: str, a: str, b: str) -> str:
    tests = {1: "bool-=", 2: "bool->", 3: "bool->=", 4: "bool-<", 5: "bool-<="}
    if predicate.isdigit():
        outcomes = int(predicate) & 7
        others = {0: "false", 6: f"(not (bool-= {a} {b}))", 7: "true"}
        return f"({tests[outcomes]} {a} {b})" if outcomes in tests else others[outcomes]
    cases = [f"(and (bool-> (& {predicate} {bit}) 0) ({tests[bit]} {a} {b}))" for bit in (1, 2, 4)]
    return f"(or {cases[0]} (or {cases[1]} {cases[2]}))"


def swapped(predicate: str) -> str:
    return f"(| (& {predicate} 9) (| (<< (& {predicate} 2) 1) (>> (& {predicate} 4) 1)))"


def predicate_expression(query: Query, op: str, detail: Detail) -> str:
    """The predicate that `detail` stands for; the rule does not fire where there is none."""
    if not detail.args:
        return str(detail.head) if isinstance(detail.head, int) else f"d_{detail.head}"
    args = [predicate_expression(query, op, arg) for arg in detail.args]
    p, q = args[0], args[-1]
    if detail.head == "inverse":
        return query.name(f"(^ {p} {F.inverse(op, 0)})")
    if detail.head == "swapped":
        return query.name(swapped(p))

    def orders(x: str) -> str:
        """8 if the predicate tells less from greater, else 0."""
        return query.name(f"(& (^ (<< {x} 1) (<< {x} 2)) 8)")

    if detail.head in ("signed", "unsigned"):
        query.require(f"(= {orders(p) if op == 'icmp' else 0} 8)")
        query.require(f"(= (& {p} 8) {0 if detail.head == 'signed' else 8})")
        return query.name(f"(^ {p} 8)")
    combined = f"({ {'both': '&', 'either': '|', 'differ': '^'}[str(detail.head)] } {p} {q})"
    if op == "fcmp":
        return query.name(combined)
    outcomes = query.name(f"(& {combined} 7)")
    query.require(f"(= (& (^ {p} {q}) (& {orders(p)} {orders(q)})) 0)")
    query.require(f"(!= {outcomes} 0)")
    query.require(f"(!= {outcomes} 7)")
    return query.name(f"(| {outcomes} (& (| {p} {q}) {orders(outcomes)}))")
