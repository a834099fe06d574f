"""Seeded random functions whose arms load, store, copy and divide. `data/regions.c` runs them.

`%p` and `%q` may overlap. `%g` points into a guard page unless bit 0 of `%flags` is set, and `%w`
into a read-only page unless bit 1 is. Variables are allocas, which `opt` then promotes.
"""

from random import Random

from commands import run

_VARIABLES = "%v0", "%v1", "%v2"
_WIDTHS = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4}
_WIDTHS |= {f"<{lanes} x i32>": 4 * lanes for lanes in (2, 4, 8)}
_CONVENTIONS = {
    "x86_64": ("fastcc", "coldcc", "tailcc", "preserve_mostcc", "win64cc", "x86_regcallcc"),
    "aarch64": ("fastcc", "tailcc", "swiftcc", "preserve_mostcc", "aarch64_vector_pcs"),
    "riscv64": ("fastcc",),
}
_ATTRIBUTES = (
    *("", "", "sspstrong", "noredzone", "optsize"),
    *('"no-realign-stack"', '"frame-pointer"="all"', '"warn-stack-size"="4096"'),
)
_TESTS = "slt", "sge", "ult", "ugt"


class _Builder:
    def __init__(self, seed, size, has_loop):
        self.random, self.room, self.has_loop = Random(seed), size, has_loop
        self.pick = self.random.choice
        self.lines, self.count = [], 0
        self.types = self.random.sample(sorted(_WIDTHS), self.pick((1, 1, 2, 3)))
        self.marks = self.pick(("", ", !unpredictable !{}"))

    def name(self):
        self.count += 1
        return f"%n{self.count}"

    def emit(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def start(self, block):
        self.lines.append(f"{block[1:]}:")

    def value(self):
        return self.emit(f"load i32, ptr {self.pick(_VARIABLES)}")

    def assign(self, value):
        self.lines.append(f"store i32 {value}, ptr {self.pick(_VARIABLES)}")

    def address(self, size, bases):
        """A pointer, and an alignment that it has."""
        base, align = self.pick(bases), self.pick((1, min(size & -size, 16)))
        if base == "@table" and self.random.random() < 0.5:
            return base, self.pick((32, 64))  # more than the stack has
        if base in ("%p", "%q") and self.random.random() < 0.1:
            other = self.emit(f"icmp slt i32 {self.value()}, 0")
            base = self.emit(f"select i1 {other}, ptr %q, ptr %p")
        offset = self.pick((0, 0, 1, 2)) * align
        if self.random.random() < 0.2:
            offset = self.emit(f"and i32 {self.value()}, {31 & -align}")
        elif not offset:
            return base, align
        flag = self.pick(("", "inbounds", "inbounds nuw"))
        return self.emit(f"getelementptr {flag} i8, ptr {base}, i32 {offset}"), align

    def readable(self, known):
        return ["%p", "%q", "%w", "@table", *["%g"] * 6 * ("%g" in known)]

    def writable(self, known):
        return ["%p", "%q", "@table", *(each for each in ("%g", "%w") * 4 if each in known)]

    def load(self, known):
        type = self.pick(self.types)
        pointer, align = self.address(_WIDTHS[type], self.readable(known))
        promise = self.pick(("", "", ", !noundef !{}"))
        value = self.emit(f"load {type}, ptr {pointer}, align {align}{promise}")
        if type == "float":
            test = self.emit(f"fcmp {self.pick(('olt', 'uge'))} float {value}, 0.5")
            return self.emit(f"sext i1 {test} to i32")
        if type[0] == "<":
            return self.emit(f"extractelement {type} {value}, i32 {self.pick((0, 1))}")
        cast = {"i32": "bitcast", "i64": "trunc"}.get(type, self.pick(("sext", "zext")))
        return value if type == "i32" else self.emit(f"{cast} {type} {value} to i32")

    def store(self, known):
        type, value = self.pick(self.types), self.value()
        if type[0] == "<":
            value = self.emit(f"insertelement {type} splat (i32 7), i32 {value}, i32 1")
        elif type != "i32":
            cast = {"float": "sitofp", "i64": "sext"}.get(type, "trunc")
            value = self.emit(f"{cast} i32 {value} to {type}")
        pointer, align = self.address(_WIDTHS[type], self.writable(known))
        self.lines.append(f"store {type} {value}, ptr {pointer}, align {align}")

    def copy(self, known):
        size = self.pick((12, 16, 16))
        to, source = self.address(size, self.writable(known)), self.address(size, ["@constant"])
        if self.random.random() < 0.5:  # the same bytes or others, as `memcpy` demands
            size, to, source = 16, (self.pick(("%p", "%q")), 16), (self.pick(("%p", "%q")), 8)
        ends = ", ".join(f"ptr align {align} {pointer}" for pointer, align in (to, source))
        self.lines.append(f"call void @llvm.memcpy.p0.p0.i64({ends}, i64 {size}, i1 false)")

    def compute(self, known):
        x, y = self.value(), self.value()
        if "%d" in known and self.random.random() < 0.7:
            op = self.pick(("udiv", "sdiv", "urem", "srem"))
            return self.emit(f"{op} i32 {x}, %d")
        if "%s" in known and self.random.random() < 0.7:
            return self.emit(f"shl i32 {x}, %s")  # poison outside its arm
        kind = self.pick(("add", "sub", "xor", "bump", "select", "max"))
        if kind == "select":
            return self.emit(f"select i1 {self.test(known)[0]}, i32 {x}, i32 {y}")
        if kind == "max":
            return self.emit(f"call i32 @llvm.{self.pick('su')}max.i32(i32 {x}, i32 {y})")
        if kind == "bump":
            kind, y = "add", self.random.getrandbits(8)
        return self.emit(f"{kind} i32 {x}, {y}")

    def test(self, known):
        """A condition, and what is safe where it holds."""
        kind = self.pick(("%g", "%w", "%d", "%s", "values", "values", "memory", "memory"))
        if kind in ("%g", "%w"):
            bit = self.emit(f"and i32 %flags, {1 if kind == '%g' else 2}")
            return self.emit(f"icmp ne i32 {bit}, 0"), {kind}
        if kind in ("%d", "%s"):
            text = "icmp sgt i32 %d, 0" if kind == "%d" else "icmp ult i32 %s, 32"
            return self.emit(text), {kind}
        left = self.load(known) if kind == "memory" else self.value()
        return self.emit(f"icmp {self.pick(_TESTS)} i32 {left}, {self.value()}"), set()

    def jump(self, known, yes, no):
        """To `yes` or `no`, by one test or a chain. Returns what is safe at `yes`."""
        condition, safe = self.test(known)
        kind = self.pick(("one", "one", "one", "&&", "||", "and"))
        if kind == "and":
            other, more = self.test(known)
            forms = f"and i1 {condition}, {other}", f"select i1 {condition}, i1 {other}, i1 false"
            condition, safe = self.emit(self.pick(forms)), safe | more
        second = self.name()
        targets = {"&&": (second, no), "||": (yes, second)}.get(kind, (yes, no))
        self.lines.append(f"br i1 {condition}, label {targets[0]}, label {targets[1]}{self.marks}")
        if second not in targets:
            return known | safe
        self.start(second)
        after = self.jump(known | safe if kind == "&&" else known, yes, no)
        return after if kind == "&&" else known

    def arm(self, block, known, join):
        self.start(block)
        for _ in range(self.pick((0, 1, 1, 2, 3))):
            self.statement(known)
        target = self.pick(("%latch", "%early", "%exit")) if self.random.random() < 0.15 else join
        self.lines.append(f"br label {target}")

    def choice(self, known):
        self.room -= 1
        join, arms = self.name(), [self.name() for _ in range(self.pick((1, 1, 2, 2, 3, 4)))]
        safe = known
        if len(arms) > 2:
            value, default = self.emit(f"and i32 {self.value()}, 3"), self.pick((join, arms[-1]))
            targets = [*arms[:3], self.pick([*arms, join])] if len(arms) == 3 else arms
            if self.random.random() < 0.3:
                default = self.name()
            elif self.random.random() < 0.5:
                targets = targets[:3]
            cases = " ".join(f"i32 {index}, label {to}" for index, to in enumerate(targets))
            self.lines.append(f"switch i32 {value}, label {default} [ {cases} ]{self.marks}")
            if default not in (join, arms[-1]):
                self.lines += [f"{default[1:]}:", "unreachable"]
        else:
            safe = self.jump(known, arms[0], [*arms, join][1])
        for arm in arms:
            self.arm(arm, safe if arm == arms[0] else known, join)
        self.start(join)

    def statement(self, known):
        kind = self.random.choices("lscvib", (6, 6, 1.5, 6, 3 * (self.room > 0), 0.6))[0]
        if kind in "lv":
            self.assign(self.load(known) if kind == "l" else self.compute(known))
        elif kind == "b":
            barriers = "call void @note(i32 {})", "store volatile i32 {}, ptr %q"
            self.lines.append(self.pick(barriers).format(self.value()))
        else:
            {"s": self.store, "c": self.copy, "i": self.choice}[kind](known)

    def build(self, name, convention, attributes):
        self.lines += [f"{each} = alloca i32" for each in (*_VARIABLES, "%turns")]
        starts = zip((*_VARIABLES, "%turns"), ("%a", "%b", "%s", "0"), strict=True)
        self.lines += [f"store i32 {value}, ptr {variable}" for variable, value in starts]
        self.lines += ["br label %body", "body:"]
        while self.room > 0:
            self.statement(set())
            self.choice(set())
        self.lines += ["br label %latch", "latch:"]
        if self.has_loop:
            turns = self.emit(f"add i32 {self.emit('load i32, ptr %turns')}, 1")
            again = self.emit(f"icmp ult i32 {turns}, 3")
            self.lines.append(f"store i32 {turns}, ptr %turns")
            self.lines.append(f"br i1 {again}, label %body, label %exit, !llvm.loop !0")
        else:
            self.lines.append("br label %exit")
        self.lines += ["early:", f"ret i32 {(value := self.name())}"]
        self.lines.insert(-1, f"{value} = load i32, ptr {self.pick(_VARIABLES)}")
        self.start("%exit")
        result = self.emit("load i32, ptr %v0")
        for variable in _VARIABLES[1:]:
            shifted = self.emit(f"shl i32 {self.emit(f'load i32, ptr {variable}')}, 1")
            result = self.emit(f"add i32 {result}, {shifted}")
        if not convention:  # `@finish` sees how deep the stack is, so it shows a lost tail call
            result = self.emit(f"tail call i32 @finish(i32 {result})")
        self.lines.append(f"ret i32 {result}")
        defined = self.pick(("", "noundef"))
        first = self.pick(("ptr", "ptr noundef align 16 dereferenceable(64)"))
        numbers = ", ".join(f"i32 {defined} %{each}" for each in ("a", "b", "d", "s", "flags"))
        parameters, body = f"{first} %p, ptr %q, ptr %g, ptr %w, {numbers}", "\n".join(self.lines)
        return f"""\
@table = external global [64 x i8], align 64
@constant = external constant [64 x i8], align 16
declare void @note(i32)
declare i32 @finish(i32)
define internal {convention} i32 @body({parameters}) noinline {attributes} {{
{body}
}}
define i32 @{name}({parameters}) {{
  %result = call {convention} i32 @body({parameters})
  ret i32 %result
}}
!0 = distinct !{{!0}}
"""


def random_region(seed, triple, name="f", size=None, has_loop=None):
    """A module's text, with about `size` choices. Half have numbered values.

    Its first function has the choices, and any calling convention. `name` only calls that.
    """
    random = Random(f"shape {seed}")
    size = size or random.randint(1, 4)
    has_loop = random.random() < 0.5 if has_loop is None else has_loop
    convention = random.choice(("", random.choice(_CONVENTIONS[triple.partition("-")[0]])))
    text = _Builder(seed, size, has_loop).build(name, convention, random.choice(_ATTRIBUTES))
    text = f'target triple = "{triple}"\n{text}'
    passes = "function(mem2reg)" + random.choice(("", ",strip"))
    return run("opt-22", "-S", f"-passes={passes}", stdin=text, check=0).out
