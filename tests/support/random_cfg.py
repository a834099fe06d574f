"""Seeded random functions with tangled control flow. All of them terminate, and none traps."""

import re
from random import Random

from eqsel.ir.text.reader import read_module

_PREDICATES = ("slt", "sge", "ult", "ugt", "eq")
_VARIABLES = 4  # the first is fuel, which each node burns
_HEAD = """\
@table = internal global [16 x i32] zeroinitializer, align 4
define i32 @f(i32 %a, i32 noundef %b, i32 %c) {
"""


class _Builder:
    def __init__(self, seed):
        self.random = Random(seed)
        self.blocks, self.count, self.loops = {}, 0, 0
        self.nodes = [self.name() for _ in range(self.random.randint(2, 8))]
        self.incoming = {node: [] for node in self.nodes}
        # These leave when the fuel is gone, so any edge may lead back to them.
        self.checked = [node for node in self.nodes[:-1] if self.random.random() < 0.5]

    def name(self):
        self.count += 1
        return f"%n{self.count}"

    def start(self, block):
        self.block, self.blocks[block] = block, []

    def emit(self, text):
        self.blocks[self.block].append(f"{(name := self.name())} = {text}")
        return name

    def end(self, text, targets=(), values=()):
        if any(self.nodes.index(target) <= self.index for target in targets):
            self.loops += 1
            text += f", !llvm.loop !{self.loops}"
        self.blocks[self.block].append(text)
        for target in targets:
            self.incoming[target].append((self.block, values[:]))

    def test(self, values):
        left, right = self.random.sample(values, 2)
        return self.emit(f"icmp {self.random.choice(_PREDICATES)} i32 {left}, {right}")

    def compute(self, values, steps, stores=True):
        pick, values = self.random.choice, values[:]
        condition = self.test(values)
        for _ in range(steps):
            x, y = self.random.sample(values, 2)
            kind = pick(("add", "mul", "xor", "select", "select", "min", "widen", "load", "other"))
            if kind == "select":
                condition = pick((condition, condition, self.test([x, y])))
                x = pick((x, self.emit(f"udiv i32 {x}, {self.emit(f'or i32 {y}, 1')}")))
                text = f"select i1 {condition}, i32 {x}, i32 {y}"
            elif kind == "min":
                text = f"call i32 @llvm.{pick('su')}{pick(('min', 'max'))}.i32(i32 {x}, i32 {y})"
            elif kind == "widen":
                text = pick(
                    (f"{pick('sz')}ext i1 {condition} to i32", f"{pick('la')}shr i32 {x}, 31")
                )
            elif kind == "load":
                index = self.emit(f"and i32 {x}, 15")
                slot = self.emit(f"getelementptr i32, ptr @table, i32 {index}")
                text = f"load i32, ptr {slot}"
                if stores:
                    text = f"sub i32 {self.emit(text)}, {x}"
                    self.blocks[self.block].append(f"store i32 {y}, ptr {slot}")
            elif kind == "other":
                real = [self.emit(f"uitofp i32 {each} to double") for each in (x, y)]
                chosen = self.emit(f"select i1 {condition}, double {real[0]}, double {real[1]}")
                text = f"fptoui double {chosen} to i32"
            else:
                text = f"{kind} i32 {x}, {y}"
            result = self.emit(text)
            if self.random.random() < 0.5:
                result = self.emit(f"add i32 {result}, {self.random.getrandbits(30)}")
            values[self.random.randrange(1, _VARIABLES)] = result
        return values

    def fork(self, values, join):
        """A triangle or diamond. Returns each side's last block and values."""
        divisor = self.emit(f"and i32 {values[1]}, 1")
        condition = self.emit(f"icmp ne i32 {divisor}, 0")
        arms = [
            self.name() if wanted else join
            for wanted in self.random.choice(((1, 1), (1, 0), (0, 1)))
        ]
        direct = [join] if join in arms and join in self.nodes else []
        self.end(f"br i1 {condition}, label {arms[0]}, label {arms[1]}", direct, values)
        sides = [(self.block, values)] * (join in arms)
        for arm in arms:
            if arm != join:
                self.start(arm)
                changed = self.compute(values, self.random.randint(1, 2), stores=False)
                if arm == arms[0] and self.random.random() < 0.4:
                    changed[2] = self.emit(f"sdiv i32 {changed[2]}, {divisor}")
                if self.random.random() < 0.2:
                    changed = self.detour(changed)
                self.end(f"br label {join}", [join] if join in self.nodes else [], changed)
                sides.append((self.block, changed))
        return sides

    def phis(self, sides):
        pairs = (
            [f"[ {values[i]}, {block} ]" for block, values in sides] for i in range(_VARIABLES)
        )
        return [f"phi i32 {', '.join(each)}" for each in pairs]

    def detour(self, values):
        sides = self.fork(values, join := self.name())
        self.start(join)
        return [self.emit(phi) for phi in self.phis(sides)]

    def node(self, node, values):
        random, later = self.random, self.nodes[self.index + 1 :]
        values[0] = self.emit(f"sub i32 {values[0]}, 1")
        alive = self.emit(f"icmp sgt i32 {values[0]}, 0")
        if node in self.checked:
            rest = self.name()
            self.end(f"br i1 {alive}, label {rest}, label {later[-1]}", later[-1:], values)
            self.start(rest)
        values = self.compute(values, random.randint(1, 6))
        if random.random() < 0.4:
            values = self.compute(self.detour(values), 2)
        yes, no = (random.choice([later[0], *later, *self.checked]) for _ in range(2))
        kind = random.choice(("fork", "and", "or", "switch", "plain"))
        if kind == "fork":
            self.fork(values, yes)
        elif kind == "switch":
            cases = f"i32 0, label {no} i32 -1, label {no}"
            self.end(f"switch i32 {values[1]}, label {yes} [ {cases} ]", [yes, no, no], values)
        else:
            condition, other = self.test(values), self.test(values)
            if kind == "and":
                yes = random.choice(self.nodes[: self.index + 1])
                forms = (f"and i1 {alive}, {condition}", f"select i1 {condition}, i1 {alive}, i1 0")
                condition = self.emit(random.choice(forms))
            elif kind == "or":
                forms = (f"or i1 {other}, {condition}", f"select i1 {condition}, i1 1, i1 {other}")
                condition = self.emit(random.choice(forms))
            self.end(f"br i1 {condition}, label {yes}, label {no}", [yes, no], values)

    def build(self):
        self.index = -1
        self.start(entry := self.name())
        self.blocks[entry].append("store [16 x i32] zeroinitializer, ptr @table")
        self.end(f"br label {self.nodes[0]}", self.nodes[:1], ["24", "%a", "%b", "%c"])
        merged = {node: [self.name() for _ in range(_VARIABLES)] for node in self.nodes}
        for node in self.nodes[:-1]:
            self.index += 1
            self.start(node)
            self.node(node, merged[node][:])
        self.start(self.nodes[-1])
        result, *others = merged[self.nodes[-1]]
        for value in others:
            result = self.emit(f"xor i32 {value}, {self.emit(f'mul i32 {result}, 31')}")
        self.end(f"ret i32 {result}")
        for node, names in merged.items():
            phis = self.phis(self.incoming[node]) if self.incoming[node] else ["add i32 0, 0"] * 4
            self.blocks[node][:0] = [f"{n} = {phi}" for n, phi in zip(names, phis, strict=True)]
        return self.text(entry)

    def text(self, entry):
        order = list(self.blocks)[1:]
        self.random.shuffle(order)
        body = "\n".join("\n".join([f"{b[1:]}:", *self.blocks[b]]) for b in [entry, *order])
        if self.random.random() < 0.6:
            defined = re.findall(r"^%?(n\d+)", body, re.M)
            body = re.sub(r"\bn\d+", lambda name: str(defined.index(name[0])), body)
        loops = "".join(f"!{n} = distinct !{{!{n}}}\n" for n in range(1, self.loops + 1))
        return f"{_HEAD}{body}\n}}\n{loops}"


def random_module(seed):
    """`@f(i32, i32, i32)`, often with irreducible cycles, dead blocks and numbered values."""
    return read_module(_Builder(seed).build())
