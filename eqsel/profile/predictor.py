"""The branch predictor that an instrumented program carries, as IR.

It is of the TAGE family. Each table is indexed by the site and by a longer stretch of the global
history than the one before. An entry holds a tag, an outcome and a confidence, so a switch is
predicted like any branch. The longest confident match predicts, and a mispredict claims an entry
in a longer table.

A select is not a branch yet. It sees the global history and its own, adds nothing to the first,
and has tables apart, so that watching it changes no real branch's rate.

A branch that is hard to predict may tell the predictor how a later one will go. If it is removed,
its mispredicts only move there. So the easy branches are predicted a second time, from a history
without the hard ones, and what they then lose is charged to the hard one that last mispredicted.

All modules of a program share this state, and threads do so without locks. Every index is masked,
so a race can only lose an update.
"""

from __future__ import annotations

from eqsel.profile.counts import HARD

OBSERVE = "@__eqsel.observe"
# A site's words: its own history; its two entries of last resort; its recent mispredict rate; the
# weight of the mispredicts that later branches gain without it, and of those that they lose; and
# for each outcome how often it happened, and the weight of the times that it was predicted and
# mispredicted.
_RATE_WORD, MOVED_WORD, SITE_WORDS, OUTCOME_WORDS = 3, 4, 6, 3
_WHOLE, _MEMORY_BITS = 1 << 20, 8  # a rate of 1; 256 events are recent
# 0 during a burst, when every event calls OBSERVE. Between bursts, a jump calls it when the count
# that it has just raised has none of these bits.
GATE = "@__eqsel.2.gate"
# Set by a constructor. Until then there may be no thread-local storage, as in an ifunc resolver.
READY = "@__eqsel.ready"

_LENGTHS = (2, 5, 10, 19, 36, 70, 140, 300)
_INDEX_BITS = 11
_TABLE = f"[{1 << _INDEX_BITS} x i32]"
_RING = 512  # more than the longest history
_LANES = 16  # threads beyond these share histories
_TAG, _OUTCOME_SHIFT, _CONFIDENCE = -(1 << 19), 3, 7  # the fields of an entry
_OUTCOME = (1 << 19) - 1 - _CONFIDENCE
_EVENT = "ptr %site, i64 %outcome, i32 %identity"
_COIN = "!unpredictable !{}"
_ROLL, _MIXER, _SPREAD = 0x5851F42D4C957F2D, 0x2545F4914F6CDD1D, 0x369DEA0F31A53F85

# Events. After the opening, the rests between bursts grow until they are `_SPARSEST` bursts long.
_OPENING, _BURST, _WARM_UP, _TICK = 1 << 18, 1 << 14, 1 << 11, 1 << 12
_SPARSEST = 96

_STATE = {
    "gate": "i64",
    "simulated": "i64",  # events since this burst began
    "rest": "i64",  # jumps until the next one is due
    "sparseness": "i64",  # 0 during the opening
    "weight": "i64",  # how many events each one in this burst stands for
    "threads": "i64",
    "suspect": "ptr",  # the hard branch that last mispredicted
    "histories": f"[{2 * _LANES} x [{_RING + 1} x i64]]",  # a ring of running hashes, and its head
    "tables": f"[{3 * len(_LENGTHS) << _INDEX_BITS} x i32]",
}


def predictor(convention: str, attributes: str) -> str:
    state = "".join(
        f"@__eqsel.2.{name} = common hidden global {type} zeroinitializer, align 8\n"
        for name, type in _STATE.items()
    )
    lane = "@__eqsel.2.lane = weak hidden thread_local global i64 0\n"
    ready = f"{READY} = internal global i8 0\n"
    functions = _sampler(convention, attributes) + _follower(attributes) + _simulator(attributes)
    return state + lane + ready + functions


def racy_load(name: str, address: str, type: str = "i64") -> str:
    return f"{name}.raw = load volatile {type}, ptr {address}\n  {name} = freeze {type} {name}.raw"


def _sampler(convention: str, attributes: str) -> str:
    """Between bursts, a call stands for `_TICK` jumps.

    An outcome that is getting hot and was never simulated starts a burst out of turn. That is no
    fair sample, so it has the least weight. Rests vary, lest they fall in step with the program.
    """
    return f"""
define internal {convention} void {OBSERVE}(ptr %site, i64 %outcome, i32 %identity) {attributes} {{
entry:
  {racy_load("%ready", READY, "i8")}
  %is.ready = trunc i8 %ready to i1
  br i1 %is.ready, label %running, label %done
running:
  %counters = getelementptr [{OUTCOME_WORDS} x i64], ptr %site, i64 %outcome, i64 {SITE_WORDS}
  {racy_load("%gate", GATE)}
  {racy_load("%sparseness", "@__eqsel.2.sparseness")}
  %is.resting = icmp ne i64 %gate, 0
  br i1 %is.resting, label %resting, label %burst
resting:
  {racy_load("%rest", "@__eqsel.2.rest")}
  %rest.left = sub i64 %rest, {_TICK}
  store volatile i64 %rest.left, ptr @__eqsel.2.rest
  %is.due = icmp sle i64 %rest.left, 0
  %right.at = getelementptr i64, ptr %counters, i64 1
  %wrong.at = getelementptr i64, ptr %counters, i64 2
  {racy_load("%count", "%counters")}
  {racy_load("%right", "%right.at")}
  {racy_load("%wrong", "%wrong.at")}
  %seen = or i64 %right, %wrong
  %is.unseen = icmp eq i64 %seen, 0
  %is.young = icmp ule i64 %count, {4 * _TICK}
  %is.new = and i1 %is.unseen, %is.young
  %starts = or i1 %is.due, %is.new
  br i1 %starts, label %start, label %done
start:
  %new.weight = select i1 %is.due, i64 %sparseness, i64 1
  store volatile i64 %new.weight, ptr @__eqsel.2.weight
  store volatile i64 0, ptr @__eqsel.2.simulated
  store volatile i64 0, ptr {GATE}
  br label %done
burst:
  %missed = call i1 @__eqsel.simulate(ptr %site, i64 %outcome, i32 %identity, i64 0)
  {racy_load("%simulated", "@__eqsel.2.simulated")}
  {racy_load("%weight", "@__eqsel.2.weight")}
  %simulated.next = add i64 %simulated, 1
  store volatile i64 %simulated.next, ptr @__eqsel.2.simulated
  %is.opening = icmp eq i64 %sparseness, 0
  %is.warm = icmp uge i64 %simulated, {_WARM_UP}
  %burst.worth = select i1 %is.warm, i64 %weight, i64 0
  %worth = select i1 %is.opening, i64 1, i64 %burst.worth
  call void @__eqsel.follow(ptr %site, i64 %outcome, i32 %identity, i1 %missed, i64 %worth)
  %column = zext i1 %missed to i64
  %tally.at = getelementptr [1 x i64], ptr %counters, i64 1, i64 %column
  {racy_load("%tally", "%tally.at")}
  %tally.next = add i64 %tally, %worth
  store volatile i64 %tally.next, ptr %tally.at
  %length = select i1 %is.opening, i64 {_OPENING}, i64 {_BURST}
  %is.over = icmp uge i64 %simulated.next, %length
  br i1 %is.over, label %stop, label %done
stop:
  store volatile i64 {_TICK - 1}, ptr {GATE}
  {racy_load("%unspent", "@__eqsel.2.rest")}
  %was.early = icmp sgt i64 %unspent, 0
  br i1 %was.early, label %done, label %plan
plan:
  %grown = add i64 %sparseness, 8
  %sparser = call i64 @llvm.umin.i64(i64 %grown, i64 {_SPARSEST})
  store volatile i64 %sparser, ptr @__eqsel.2.sparseness
  %stirred = mul i64 %tally.next, {_MIXER}
  %jitter = lshr i64 %stirred, {65 - _BURST.bit_length()}
  %stretch = add i64 %jitter, {_BURST // 2}
  %planned = mul i64 %sparser, %stretch
  store volatile i64 %planned, ptr @__eqsel.2.rest
  br label %done
done:
  ret void
}}
"""


def _follower(attributes: str) -> str:
    """Note a hard branch's mispredict, or predict an easy one again without the hard ones."""
    return f"""
define internal void @__eqsel.follow({_EVENT}, i1 %missed, i64 %worth) {attributes} {{
entry:
  %is.real = trunc i32 %identity to i1
  br i1 %is.real, label %real, label %done
real:
  %rate.at = getelementptr i64, ptr %site, i64 {_RATE_WORD}
  {racy_load("%rate", "%rate.at")}
  %latest = select i1 %missed, i64 {_WHOLE}, i64 0
  %gap = sub i64 %latest, %rate
  %step = ashr i64 %gap, {_MEMORY_BITS}
  %rate.next = add i64 %rate, %step
  store volatile i64 %rate.next, ptr %rate.at
  %is.hard = icmp sgt i64 %rate, {round(HARD * _WHOLE)}
  br i1 %is.hard, label %hard, label %easy
hard:
  br i1 %missed, label %suspected, label %done
suspected:
  store volatile ptr %site, ptr @__eqsel.2.suspect
  br label %done
easy:
  %missed.alone = call i1 @__eqsel.simulate(ptr %site, i64 %outcome, i32 %identity, i64 1)
  {racy_load("%suspect", "@__eqsel.2.suspect", "ptr")}
  %differs = xor i1 %missed, %missed.alone
  %is.known = icmp ne ptr %suspect, null
  %counts = and i1 %differs, %is.known
  br i1 %counts, label %charge, label %done
charge:
  %column = zext i1 %missed to i64
  %tally.at = getelementptr [1 x i64], ptr %suspect, i64 {MOVED_WORD}, i64 %column
  {racy_load("%tally", "%tally.at")}
  %tally.next = add i64 %tally, %worth
  store volatile i64 %tally.next, ptr %tally.at
  br label %done
done:
  ret void
}}
"""


def _look_up(table: int, length: int) -> str:
    """The hash of the last `length` events is the difference of two running hashes."""
    this, last = table + 1, table
    return f"""
  %back{this} = sub i64 %head, {length}
  %wrapped{this} = and i64 %back{this}, {_RING - 1}
  %then.at{this} = getelementptr i64, ptr %ring, i64 %wrapped{this}
  {racy_load(f"%then{this}", f"%then.at{this}")}
  %faded{this} = mul i64 %then{this}, u0x{pow(_ROLL, length, 2**64):016X}
  %global{this} = sub i64 %salted, %faded{this}
  %recent{this} = and i64 %own, u0x{2 ** min(length, 64) - 1:016X}
  %local{this} = mul i64 %recent{this}, {_SPREAD}
  %key{this} = xor i64 %global{this}, %local{this}
  %hash{this} = mul i64 %key{this}, {_MIXER}
  %hash.at{this} = getelementptr i64, ptr %hashes, i64 {table}
  store i64 %hash{this}, ptr %hash.at{this}{_entry(str(this), str(table))}
  %differs{this} = xor i32 %entry{this}, %tag{this}
  %hit{this} = icmp ult i32 %differs{this}, {-_TAG}
  %longest{this} = select i1 %hit{this}, ptr %slot{this}, ptr %longest{last}, {_COIN}
  %level{this} = select i1 %hit{this}, i64 {this}, i64 %level{last}, {_COIN}
  %confidence{this} = and i32 %entry{this}, {_CONFIDENCE}
  %sure{this} = icmp ne i32 %confidence{this}, 0
  %trust{this} = and i1 %hit{this}, %sure{this}
  %trusted{this} = select i1 %trust{this}, ptr %slot{this}, ptr %trusted{last}, {_COIN}"""


def _entry(suffix: str, table: str) -> str:
    """From a hash to its slot in a table, the tag that it would have, and what is there now."""
    return f"""
  %index{suffix} = lshr i64 %hash{suffix}, {64 - _INDEX_BITS}
  %slot{suffix} = getelementptr {_TABLE}, ptr %tables, i64 {table}, i64 %index{suffix}
  %lower{suffix} = lshr i64 %hash{suffix}, {32 - _INDEX_BITS}
  %narrow{suffix} = trunc i64 %lower{suffix} to i32
  %tag{suffix} = and i32 %narrow{suffix}, {_TAG}
  {racy_load(f"%entry{suffix}", f"%slot{suffix}", "i32")}"""


def _train(name: str, slot: str) -> str:
    """Move an entry's confidence, or at none, give it the outcome that happened."""
    return f"""
  %{name}.outcome = and i32 %{name}, {_OUTCOME}
  %{name}.wrong = icmp ne i32 %{name}.outcome, %actual
  %{name}.level = and i32 %{name}, {_CONFIDENCE}
  %{name}.has.room = icmp ne i32 %{name}.level, {_CONFIDENCE}
  %{name}.step = zext i1 %{name}.has.room to i32
  %{name}.raised = add i32 %{name}, %{name}.step
  %{name}.lowered = sub i32 %{name}, 1
  %{name}.tag = and i32 %{name}, {_TAG}
  %{name}.turned = or i32 %{name}.tag, %actual
  %{name}.is.weak = icmp eq i32 %{name}.level, 0
  %{name}.doubted = select i1 %{name}.is.weak, i32 %{name}.turned, i32 %{name}.lowered
  %{name}.next = select i1 %{name}.wrong, i32 %{name}.doubted, i32 %{name}.raised
  store volatile i32 %{name}.next, ptr {slot}"""


def _simulator(attributes: str) -> str:
    """Predict one event, learn from it, and say whether the prediction was wrong.

    The lowest bit of `identity` is set for a real branch. `view` is 1 without the hard branches.
    """
    last = len(_LENGTHS)
    look_ups = "".join(_look_up(*each) for each in enumerate(_LENGTHS))
    return f"""
define internal i1 @__eqsel.simulate({_EVENT}, i64 %view) {attributes} {{
entry:
  %hashes = alloca [{last} x i64]
  %lane.at = call ptr @llvm.threadlocal.address.p0(ptr @__eqsel.2.lane)
  %known = load i64, ptr %lane.at
  %is.stranger = icmp eq i64 %known, 0
  br i1 %is.stranger, label %enrol, label %predict
enrol:
  {racy_load("%threads", "@__eqsel.2.threads")}
  %newest = add i64 %threads, 1
  store volatile i64 %newest, ptr @__eqsel.2.threads
  store i64 %newest, ptr %lane.at
  br label %predict
predict:
  %thread = phi i64 [ %known, %entry ], [ %newest, %enrol ]
  %lane = and i64 %thread, {_LANES - 1}
  %ring = getelementptr [2 x [{_RING + 1} x i64]], ptr @__eqsel.2.histories, i64 %lane, i64 %view
  %head.at = getelementptr i64, ptr %ring, i64 {_RING}
  {racy_load("%head", "%head.at")}
  %now.at = getelementptr i64, ptr %ring, i64 %head
  {racy_load("%now", "%now.at")}
  {racy_load("%own", "%site")}
  %is.real = trunc i32 %identity to i1
  %wide = zext i32 %identity to i64
  %salt = mul i64 %wide, {_SPREAD}
  %salted = add i64 %now, %salt
  %bank = select i1 %is.real, i64 %view, i64 2
  %tables = getelementptr [{last << _INDEX_BITS} x i32], ptr @__eqsel.2.tables, i64 %bank
  %longest0 = getelementptr [1 x i64], ptr %site, i64 1, i64 %view
  %trusted0 = getelementptr [1 x i64], ptr %site, i64 1, i64 %view
  %level0 = add i64 0, 0{look_ups}
  %short = trunc i64 %outcome to i32
  %shifted = shl i32 %short, {_OUTCOME_SHIFT}
  %actual = and i32 %shifted, {_OUTCOME}
  {racy_load("%guess", f"%trusted{last}", "i32")}
  {racy_load("%match", f"%longest{last}", "i32")}{_train("guess", f"%trusted{last}")}\
{_train("match", f"%longest{last}")}
  br i1 %is.real, label %real, label %imagined
real:
  %event = add i64 %wide, %outcome
  %joined = add i64 %now, %event
  %rolled = mul i64 %joined, {_ROLL}
  %ahead = add i64 %head, 1
  %head.next = and i64 %ahead, {_RING - 1}
  %next.at = getelementptr i64, ptr %ring, i64 %head.next
  store volatile i64 %rolled, ptr %next.at
  store volatile i64 %head.next, ptr %head.at
  br label %judge
imagined:
  %own.shifted = shl i64 %own, 1
  %own.next = or i64 %own.shifted, %outcome
  store volatile i64 %own.next, ptr %site
  br label %judge
judge:
  %both.wrong = and i1 %guess.wrong, %match.wrong
  %has.longer = icmp ult i64 %level{last}, {last}
  %claims = and i1 %both.wrong, %has.longer
  br i1 %claims, label %claim, label %done
claim:
  %coin = lshr i64 %hash{last}, 63
  %skipped = add i64 %level{last}, %coin
  %table = call i64 @llvm.umin.i64(i64 %skipped, i64 {last - 1})
  %hash.at = getelementptr i64, ptr %hashes, i64 %table
  %hash.new = load i64, ptr %hash.at{_entry(".new", "%table")}
  %held = and i32 %entry.new, {_CONFIDENCE}
  %is.free = icmp eq i32 %held, 0
  %fresh = or i32 %tag.new, %actual
  %aged = sub i32 %entry.new, 1
  %claimed = select i1 %is.free, i32 %fresh, i32 %aged
  store volatile i32 %claimed, ptr %slot.new
  br label %done
done:
  ret i1 %guess.wrong
}}
"""
