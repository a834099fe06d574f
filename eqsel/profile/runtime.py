"""The IR that an instrumented module carries: a branch predictor, and the profile's writer.

The predictor is a hashed perceptron. Each table holds a signed weight, found by hashing the site
with a different length of history, and the sign of their sum is the prediction. Threads share it
without locks: every index is masked, and an outcome is one increment of one of four counters, so
a race can lose an event but never leave counts that contradict each other.
"""

from __future__ import annotations

from eqsel.profile.reader import CHECK_MULTIPLIER, HEADER

OBSERVE, WRITE = "@__eqsel.observe", "@__eqsel.write"
LIBC = {
    "getenv": "declare ptr @getenv(ptr)",
    "fopen": "declare ptr @fopen(ptr, ptr)",
    "fprintf": "declare i32 @fprintf(ptr, ptr, ...)",
    "fflush": "declare i32 @fflush(ptr)",
    "fclose": "declare i32 @fclose(ptr)",
    "perror": "declare void @perror(ptr)",
}
# The fingerprint, the seed of the check value, the place, and the function's name.
LABEL_TYPE = "{ i64, i32, i32, i32, ptr }"

# Only real branches enter a CPU's shared history, so a select is judged on its own outcomes:
# it may well correlate with another select, which the hardware would never see.
_HISTORIES = (*(("own", bits) for bits in (0, 3, 7, 14, 28, 60)), ("shared", 12))
_INDEX_BITS = 13
_LARGEST_WEIGHT = 31
_CONFIDENT = 8  # a right prediction whose sum is smaller still trains
_GOLDEN, _MIXER = 0x9E3779B97F4A7C15 - 2**64, 0x2545F4914F6CDD1D
_STATE_TYPE = "[5 x i64]"  # a counter for each outcome, predicted or not, and the site's history


def string(name: str, text: str) -> str:
    data = f"{text}\0".encode()
    spelled = "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data)
    return f'{name} = private constant [{len(data)} x i8] c"{spelled}"\n'


def runtime(labels: list[str]) -> str:
    """The globals and functions for sites with these labels, numbered in order."""
    count = len(labels)
    table = ", ".join(f"{LABEL_TYPE} {label}" for label in labels)
    return "".join(
        [
            f"@__eqsel.labels = private constant [{count} x {LABEL_TYPE}] [{table}]\n",
            f"@__eqsel.sites = internal global [{count} x {_STATE_TYPE}] zeroinitializer\n",
            f"@__eqsel.weights = internal global [{len(_HISTORIES) << _INDEX_BITS} x i8]"
            " zeroinitializer\n",
            "@__eqsel.history = internal global i64 0\n",
            string("@__eqsel.variable", "EQSEL_PROFILE_FILE"),
            string("@__eqsel.default", "default.eqprof"),
            string("@__eqsel.append", "a"),
            string("@__eqsel.header", f"{HEADER}\n"),
            string("@__eqsel.format", "site %016llx %u.%u %llu %llu %llu %08x %s\n"),
            string("@__eqsel.failure", "eqsel: cannot write the profile"),
            _observer(),
            _writer(count),
        ]
    )


def _racy_load(name: str, type: str, address: str) -> str:
    return f"{name}.raw = load volatile {type}, ptr {address}\n  {name} = freeze {type} {name}.raw"


def _look_up(table: int, history: str, bits: int) -> str:
    return f"""
  %recent{table} = and i64 %{history}, {(1 << bits) - 1}
  %key{table} = xor i64 %recent{table}, %salt
  %hash{table} = mul i64 %key{table}, {_MIXER}
  %entry{table} = lshr i64 %hash{table}, {64 - _INDEX_BITS}
  %index{table} = add i64 %entry{table}, {table << _INDEX_BITS}
  %slot{table} = getelementptr i8, ptr @__eqsel.weights, i64 %index{table}
  {_racy_load(f"%byte{table}", "i8", f"%slot{table}")}
  %weight{table} = sext i8 %byte{table} to i32
  %sum{table + 1} = add i32 {f"%sum{table}" if table else 0}, %weight{table}"""


def _train(table: int) -> str:
    return f"""
  %moved{table} = add i32 %weight{table}, %step
  %offset{table} = add i32 %moved{table}, {_LARGEST_WEIGHT}
  %fits{table} = icmp ule i32 %offset{table}, {2 * _LARGEST_WEIGHT}
  %trained{table} = select i1 %fits{table}, i32 %moved{table}, i32 %weight{table}
  %stored{table} = trunc i32 %trained{table} to i8
  store volatile i8 %stored{table}, ptr %slot{table}"""


def _observer() -> str:
    total = f"%sum{len(_HISTORIES)}"
    look_ups = "".join(_look_up(table, *history) for table, history in enumerate(_HISTORIES))
    return f"""
define internal void {OBSERVE}(i64 %site, i1 %outcome, i1 %runs, i1 %is.branch) noinline nounwind {{
entry:
  %taken = freeze i1 %outcome
  %counts = freeze i1 %runs
  br i1 %counts, label %predict, label %done
predict:
  %own.slot = getelementptr {_STATE_TYPE}, ptr @__eqsel.sites, i64 %site, i64 4
  {_racy_load("%own", "i64", "%own.slot")}
  {_racy_load("%all", "i64", "@__eqsel.history")}
  %shared = select i1 %is.branch, i64 %all, i64 0
  %salt = mul i64 %site, {_GOLDEN}{look_ups}
  %bit = zext i1 %taken to i64
  %own.shifted = shl i64 %own, 1
  %own.next = or i64 %own.shifted, %bit
  store volatile i64 %own.next, ptr %own.slot
  %all.shifted = shl i64 %all, 1
  %all.longer = or i64 %all.shifted, %bit
  %all.next = select i1 %is.branch, i64 %all.longer, i64 %all
  store volatile i64 %all.next, ptr @__eqsel.history
  %guess = icmp sge i32 {total}, 0
  %wrong = xor i1 %guess, %taken
  %row = select i1 %wrong, i64 2, i64 0
  %column = or i64 %row, %bit
  %counter = getelementptr {_STATE_TYPE}, ptr @__eqsel.sites, i64 %site, i64 %column
  {_racy_load("%count", "i64", "%counter")}
  %count.next = add i64 %count, 1
  store volatile i64 %count.next, ptr %counter
  %step = select i1 %taken, i32 1, i32 -1
  %margin = mul i32 {total}, %step
  %unsure = icmp slt i32 %margin, {_CONFIDENT}
  br i1 %unsure, label %train, label %done
train:{"".join(map(_train, range(len(_HISTORIES))))}
  br label %done
done:
  ret void
}}
"""


def _writer(sites: int) -> str:
    """Each line is appended by one write, so that processes which end together do not mix them."""
    counters = "".join(
        f"\n  %at{i} = getelementptr {_STATE_TYPE}, ptr @__eqsel.sites, i64 %site, i64 {i}"
        f"\n  {_racy_load(f'%counter{i}', 'i64', f'%at{i}')}"
        for i in range(4)
    )
    fields = "".join(
        f"\n  %{name} = extractvalue {LABEL_TYPE} %label, {index}"
        for index, name in enumerate(("fingerprint", "check0", "instruction", "part", "function"))
    )
    check = "".join(
        f"\n  %low{i} = trunc i64 {number} to i32"
        f"\n  %scaled{i} = mul i32 %check{i}, {CHECK_MULTIPLIER}"
        f"\n  %check{i + 1} = add i32 %scaled{i}, %low{i}"
        for i, number in enumerate(("%count", "%true", "%wrong"))
    )
    return f"""
define internal void {WRITE}() nounwind {{
entry:
  %named = call ptr @getenv(ptr @__eqsel.variable)
  %unset = icmp eq ptr %named, null
  %text = select i1 %unset, ptr @__eqsel.default, ptr %named
  %initial = load i8, ptr %text
  %blank = icmp eq i8 %initial, 0
  %path = select i1 %blank, ptr @__eqsel.default, ptr %text
  %file = call ptr @fopen(ptr %path, ptr @__eqsel.append)
  %failed = icmp eq ptr %file, null
  br i1 %failed, label %complain, label %start
start:
  call i32 (ptr, ptr, ...) @fprintf(ptr %file, ptr @__eqsel.header)
  br label %next
next:
  %site = phi i64 [ 0, %start ], [ %following, %read ], [ %following, %print ]
  %flushed = call i32 @fflush(ptr %file)
  %lost = icmp ne i32 %flushed, 0
  br i1 %lost, label %complain, label %more
more:
  %finished = icmp eq i64 %site, {sites}
  br i1 %finished, label %close, label %read
read:{counters}
  %following = add i64 %site, 1
  %right = add i64 %counter0, %counter1
  %wrong = add i64 %counter2, %counter3
  %true = add i64 %counter1, %counter3
  %count = add i64 %right, %wrong
  %unused = icmp eq i64 %count, 0
  br i1 %unused, label %next, label %print
print:
  %label.at = getelementptr {LABEL_TYPE}, ptr @__eqsel.labels, i64 %site
  %label = load {LABEL_TYPE}, ptr %label.at{fields}{check}
  call i32 (ptr, ptr, ...) @fprintf(ptr %file, ptr @__eqsel.format, i64 %fingerprint,
    i32 %instruction, i32 %part, i64 %count, i64 %true, i64 %wrong, i32 %check3, ptr %function)
  br label %next
close:
  call i32 @fclose(ptr %file)
  ret void
complain:
  call void @perror(ptr @__eqsel.failure)
  ret void
}}
"""
