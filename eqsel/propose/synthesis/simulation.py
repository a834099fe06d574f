"""A program's values on rows of test data.

One row is one lane: a vector constant gives each row the lane that the row stands for. What moves
lanes or is too wide counts as an input, and its operands as results that must not change.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from eqsel.ir.meaning import softfloat
from eqsel.ir.meaning.concrete import Concrete
from eqsel.ir.meaning.domain import PROVENANCE_BITS, Lane
from eqsel.ir.meaning.evaluate import evaluate, lane_refines, step, traps
from eqsel.ir.meaning.floats import Floats
from eqsel.ir.operators import OPERATORS, can_trap
from eqsel.ir.slices import Program, Slice, is_free_to_vary
from eqsel.ir.terms import Term, constant, inputs_of, postorder
from eqsel.ir.types import Type, signed
from eqsel.propose.synthesis.rows import ROWS, U64, Rows, Truths, Words, as_words

_DRAWN, _KEPT = 2048, 512
_FLIPPED_ROWS = 96
_RUNS = 16  # with random choices, to see which rows depend on them
_MOST_COMBINED = 8


def fits_rows(type: Type) -> bool:
    return not type.fields and type.bits <= 64


def is_simulated(term: Term) -> bool:
    """Whether it is an operation that rows can compute."""
    if not term.args or not all(fits_rows(each.type) for each in (term, *term.args)):
        return False
    if term.op == "bitcast":
        return term.type.lanes == term.args[0].type.lanes
    return term.op == "select" or OPERATORS[term.op].is_strict


def observed(roots: Sequence[Term]) -> list[Term]:
    hidden = (arg for term in postorder(roots) if not is_simulated(term) for arg in term.args)
    return [term for term in dict.fromkeys([*roots, *hidden]) if is_simulated(term)]


class Simulation:
    """Rows on which the facts hold and nothing traps, the most varied ones first."""

    def __init__(self, piece: Slice, start: Sequence[Term]) -> None:
        roots, facts = piece.roots, piece.facts
        terms = postorder([*roots, *start, *piece.staying, *facts])
        self.reference = roots
        self._terms = [term for term in terms if fits_rows(term.type)]
        self._roots = observed(roots)
        self.constants = [term for term in self._terms if term.op == "const"]
        self.inputs = [t for t in self._terms if t.op != "const" and not is_simulated(t)]
        self._lane_count = max([1, *(term.type.lanes for term in self._terms)])
        self._load(sample(self.inputs, self.constants, _DRAWN), np.arange(_DRAWN))
        valid = np.ones(_DRAWN, bool)
        for fact in facts:
            valid &= (self.word(fact) == 1) | self.lane(fact).poison
        for term in filter(can_trap, filter(is_simulated, postorder(roots))):
            valid &= ~traps(ROWS, term, [[self.lane(arg)] for arg in term.args])
        kept = self._varied(np.flatnonzero(valid))[:_KEPT]
        self._load({term: self.word(term)[kept] for term in self.inputs}, kept)

    def _load(self, columns: Mapping[Term, Words], lanes: np.ndarray) -> None:
        self.count, self._lanes = len(lanes), lanes
        self._values = {term: Lane(column, np.False_) for term, column in columns.items()}
        self._steady: Truths | None = None

    def _varied(self, rows: np.ndarray) -> np.ndarray:
        """Take turns among the rows' patterns of decisions, so that rare ones come early."""
        pattern = np.zeros(self.count, U64)
        for term in filter(is_simulated, self._terms):
            word, first, last = self.word(term), self.word(term.args[0]), self.word(term.args[-1])
            traits = [word == 0, word == first, self.lane(term).poison]
            if term.op in ("icmp", "fcmp"):
                traits += [first == last, first + U64(1) == last, first == last + U64(1)]
            for trait in traits:
                pattern = pattern * U64(0x9E3779B97F4A7C15) + trait
        wasted = np.ones(self.count, bool)
        for root in self._roots:
            wasted &= self.lane(root).poison
        rows = rows[~wasted[rows]]
        order = np.argsort(pattern[rows], kind="stable")
        ordered = pattern[rows][order]
        turn = np.arange(len(rows)) - np.searchsorted(ordered, ordered)
        return np.asarray(rows[order][np.lexsort((rows[order], turn))])

    def lane(self, term: Term) -> Lane:
        found = self._values.get(term)
        if found is None:
            if term.op == "const":
                found = self._constant(term)
            elif is_simulated(term):
                found = step(ROWS, term, [[self.lane(arg)] for arg in term.args])[0]
            else:  # an opaque operation whose operands were rewritten
                found = self._values[self._stand_in(term)]
            if not found.word.ndim:
                found = Lane(np.full(self.count, found.word), found.poison)
            self._values[term] = found
        return found

    def _stand_in(self, term: Term) -> Term:
        alike = [
            t for t in self.inputs if (t.op, t.type, t.detail) == (term.op, term.type, term.detail)
        ]
        return max(
            alike, key=lambda other: sum(a is b for a, b in zip(other.args, term.args, strict=True))
        )

    def word(self, term: Term) -> Words:
        return self.lane(term).word  # type: ignore[no-any-return]

    def _constant(self, term: Term) -> Lane:
        if (value := term.splat) is not None:
            return Lane(U64(value), np.False_)
        which = self._lanes % len(term.detail)
        usual = next((lane for lane in term.detail if isinstance(lane, int)), 0)
        words = np.array([lane if isinstance(lane, int) else usual for lane in term.detail], U64)
        return Lane(words[which], np.array([lane == "poison" for lane in term.detail])[which])

    @property
    def steady(self) -> Truths:
        """The rows on which no result depends on a NaN's payload or an insignificant sign."""
        if self._steady is None:
            self._steady = np.ones(self.count, bool)
            terms = [term for term in postorder(self._roots) if is_simulated(term)]
            if any(map(is_free_to_vary, terms)):
                values = self._rerun(Rows(np.random.default_rng(2), (_RUNS, self.count)), terms, {})
                for root in self._roots:
                    same = values[root].word == self.word(root)
                    self._steady &= np.broadcast_to(same, (_RUNS, self.count)).all(0)
        return self._steady

    def _rerun(
        self, d: Rows, terms: Sequence[Term], values: dict[Term, Lane], rows: slice = slice(None)
    ) -> dict[Term, Lane]:
        def operand(term: Term) -> Lane:
            if term in values:
                return values[term]
            word, poison = self.lane(term)
            return Lane(word[rows], poison[rows] if poison.ndim else poison)

        for term in terms:
            values[term] = step(d, term, [[operand(arg)] for arg in term.args])[0]
        return values

    def _slack(self, program: Sequence[Term]) -> dict[Term, Truths]:
        """For each value that must be kept, the rows on which the slice gives poison for it."""
        slack = {term: self.lane(term).poison for term in observed(program)}
        hidden = {arg for t in postorder(program) if not is_simulated(t) for arg in t.args}
        for old, new in zip(self.reference, program, strict=True):
            if new in slack and new not in hidden and program.count(new) == 1 and is_simulated(old):
                slack[new] = self.lane(old).poison
        return {term: np.broadcast_to(rows, self.count) for term, rows in slack.items()}

    def _matters(
        self, slack: Mapping[Term, Truths], target: Term, words: Words, rows: slice
    ) -> Truths:
        """For each stand-in for `target` and each row, whether a value to keep would change."""
        changed = {target}
        users = []
        for term in postorder(slack):
            if is_simulated(term) and not changed.isdisjoint(term.args):
                changed.add(term)
                users.append(term)
        values = self._rerun(ROWS, users, {target: Lane(words, np.False_)}, rows)
        matters = np.zeros(words.shape, bool)
        for root in filter(changed.__contains__, slack):
            old = Lane(self.word(root)[rows], slack[root][rows])
            matters |= ~lane_refines(ROWS, root.type.scalar, old, values[root])
        return matters

    def care(self, program: Sequence[Term], target: Term) -> tuple[Truths, int]:
        """The rows on which `target` can be seen at the roots, and the bits of it that can."""
        type, word, slack = target.type, self.word(target), self._slack(program)
        if target in slack:
            return self.steady & ~slack[target], type.mask
        fixed = np.array([0, type.mask, type.sign_bit, type.sign_bit - 1], U64)[
            :, None
        ] + word * U64(0)
        others = [~word, word + U64(1), word - U64(1), np.roll(word, 1), np.roll(word, 7), *fixed]
        stand_ins = np.stack(others[:1] if type.is_bool else others) & U64(type.mask)
        rows = self._matters(slack, target, stand_ins, slice(None)).any(0) & self.steady
        if type.kind != "int" or type.is_bool:
            return rows, type.mask
        bits, first = U64(1) << np.arange(type.bits, dtype=U64), slice(_FLIPPED_ROWS)
        seen = self._matters(slack, target, word[first] ^ bits[:, None], first).any(1)
        return rows, int(np.bitwise_or.reduce(bits[seen])) or type.mask

    def agrees(self, program: Sequence[Term]) -> bool:
        """Whether no row tells it from the slice. The prover settles what this leaves open."""
        for old, new in zip(self.reference, program, strict=True):
            if old is new or not is_simulated(old) or self._is_opaque(old):
                continue
            fine = lane_refines(ROWS, old.type.scalar, self.lane(old), self.lane(new))
            if old.type.kind == "float":
                floats, a, b = Floats(ROWS, old.type), self.word(old), self.word(new)
                fine |= ~self.steady & (
                    floats.is_nan(a) & floats.is_nan(b) | floats.is_zero(a) & floats.is_zero(b)
                )
            else:
                fine |= ~self.steady
            if not fine.all():
                return False
        return True

    def _is_opaque(self, term: Term) -> bool:
        """Whether it depends on a lane operation, whose rows are only made up."""
        return any(each.args and not is_simulated(each) for each in postorder([term]))

    def learn(self, counterexample: Mapping[Term, Term]) -> None:
        """Add the rows of an input that told two programs apart."""
        d = Concrete()
        values = {
            term: step(d, counterexample.get(term) or constant(term.type, 0), ())
            for term in inputs_of(self.inputs)
        }
        evaluate(d, self.inputs, values)
        lanes = np.arange(self._lane_count)
        columns = {
            term: np.append(
                self.word(term),
                np.array([x.word for x in values[term]], U64)[lanes % len(values[term])],
            )
            for term in self.inputs
        }
        self._load(columns, np.append(self._lanes, lanes))


def tester(piece: Slice) -> Callable[[Program], bool]:
    """Tells whether rows can compute a program, and it gives the slice's values on all of them."""
    terms = postorder(piece.roots)
    if not all(is_simulated(term) for term in terms if term.args):
        return lambda _: False
    with np.errstate(all="ignore"):
        simulation = Simulation(piece, piece.roots)

    def agrees(program: Program) -> bool:
        known = (is_simulated(t) or t.op == "const" or t in terms for t in postorder(program))
        with np.errstate(all="ignore"):
            return simulation.count > 0 and all(known) and simulation.agrees(program)

    return agrees


def _numbers(constants: Sequence[Term], kind: str) -> list[tuple[Type, int]]:
    lanes = ((c.type.scalar, lane) for c in constants if c.type.kind == kind for lane in c.detail)
    return list(dict.fromkeys((type, lane) for type, lane in lanes if isinstance(lane, int)))


def _integer_landmarks(type: Type, constants: Sequence[Term]) -> Words:
    numbers = _numbers(constants, "int")
    own = [signed(lane, t.bits) for t, lane in numbers if t.bits > 1]
    own += [int(v) for t, lane in _numbers(constants, "float") if (v := softfloat.decode(t, lane))]
    widths = {t.bits for t, _ in numbers} | {type.bits}
    ends = [0, 0, *(1 << bits - step for bits in sorted(widths) for step in (0, 1)), -type.sign_bit]
    few = own[:_MOST_COMBINED]
    pairs = [x for a in few for b in few if a != b for x in (a - b, a + b, a ^ b)]
    pairs += [a << b for a in few for b in few if 0 < b < type.bits]
    turned = [x for a in few for x in (-a, type.sign_bit - a, type.sign_bit + a)]
    repeats = 1 + len(pairs) // (2 * len(own) + 6)
    return np.array([x & type.mask for x in (own * 2 + ends) * repeats + pairs + turned], dtype=U64)


def _float_landmarks(type: Type, constants: Sequence[Term]) -> Words:
    own = [softfloat.convert(t, type.scalar, lane) for t, lane in _numbers(constants, "float")]
    whole = [signed(lane, t.bits) for t, lane in _numbers(constants, "int")]
    plain = as_words(type, np.array([0.0, 0.0, 1.0, 2.0, 0.5, *whole], dtype=np.float64)).tolist()
    special = [type.infinity, type.infinity | type.quiet_bit, 1 << type.fraction_bits]
    return np.array(own * 2 + plain + special, dtype=U64)


def _column(
    type: Type, constants: Sequence[Term], random: np.random.Generator, count: int
) -> Words:
    def noise() -> Words:
        return random.integers(0, 1 << 64, count, dtype=U64)

    uniform, dice = noise(), noise()
    if type.is_bool:
        return uniform & U64(1)
    if type.kind == "ptr":
        return np.asarray((uniform & U64(3)) << U64(PROVENANCE_BITS) | dice & U64(1))
    landmarks = (_float_landmarks if type.kind == "float" else _integer_landmarks)(type, constants)
    exact = landmarks[(dice >> U64(32)) % U64(len(landmarks))]
    near = exact + (dice >> U64(8) & U64(1)) * U64(2) - U64(1)
    amount = (dice >> U64(16) & U64(255)) % U64(type.bits)
    if type.kind == "float":
        ordinary = as_words(type, random.normal(0, 100, count))
        kinds = [exact, exact, exact, exact ^ U64(type.sign_bit), near, uniform, ordinary, ordinary]
    else:
        scaled = (uniform.view(np.int64) >> (amount + U64(64 - type.bits)).view(np.int64)).view(U64)
        masked = np.where(dice & U64(512), uniform & ~exact, uniform | exact)
        small = np.where(dice & U64(512), amount, U64(1) << amount)
        kinds = [exact, exact, near, near, uniform, scaled, masked, small]
    return np.choose((dice & U64(7)).astype(np.intp), kinds) & U64(type.mask)


def sample(inputs: Sequence[Term], constants: Sequence[Term], count: int) -> dict[Term, Words]:
    """The same rows for the same arguments. Some make one input equal or close to another."""
    random = np.random.default_rng(1)
    columns: dict[Term, Words] = {}
    for term in inputs:
        type = term.type
        column = _column(type, constants, random, count)
        alike = [c for t, c in columns.items() if t.type.kind == type.kind and not t.type.is_bool]
        if alike and not type.is_bool:
            dice = random.integers(0, 24, count)
            other = np.stack(alike)[random.integers(0, len(alike), count), np.arange(count)]
            opposite = other ^ U64(type.sign_bit) if type.kind == "float" else -other
            related = [
                other,
                other,
                other,
                other + U64(1),
                other - U64(1),
                opposite,
                ~other,
                other + column,
            ]
            chosen: Words = np.choose(dice & 7, related)
            column = np.where(dice < 8, chosen & U64(type.mask), column)
        columns[term] = column
    return columns
