"""The IR that holds a module's counters, and appends them to the profile at exit."""

from __future__ import annotations

from typing import NamedTuple

from eqsel.profile.lines import CHECK_MULTIPLIER, HEADER, check_value
from eqsel.profile.predictor import racy_load

COUNTERS, START, WRITE = "@__eqsel.counters", "@__eqsel.start", "@__eqsel.write"
LIBC = {
    "getenv": "declare ptr @getenv(ptr)",
    "fopen": "declare ptr @fopen(ptr, ptr)",
    "setvbuf": "declare i32 @setvbuf(ptr, ptr, i32, ptr)",  # `size_t` is as wide as a pointer
    "fprintf": "declare i32 @fprintf(ptr, ptr, ...)",
    "fclose": "declare i32 @fclose(ptr)",
    "perror": "declare void @perror(ptr)",
    "pthread_atfork": "declare i32 @pthread_atfork(ptr, ptr, ptr)",
}
# The first counter and the end of them, the check value so far, the kind and the subject.
_RECORD_TYPE = "{ i32, i32, i32, ptr, ptr }"
_LONGEST_NUMBER = len(f" {2**64}")


class Record(NamedTuple):
    """A line of the profile, but for its numbers."""

    kind: str
    subject: str
    counters: range

    @property
    def check(self) -> int:
        return check_value(f"{self.kind} {self.subject}")


def runtime(records: list[Record], attributes: str) -> str:
    words = records[-1].counters.stop
    strings = {
        "variable": "EQSEL_PROFILE_FILE",
        "default": "default.eqprof",
        "append": "a",
        "header": f"{HEADER}\n",
        "text": "%s",
        "number": " %llu",
        "ending": " %08x %s\n",
        "failure": "eqsel: cannot write the profile",
        **{f"kind.{record.kind}": record.kind for record in records},
        **{f"subject.{index}": record.subject for index, record in enumerate(records)},
    }
    table = ", ".join(
        f"{_RECORD_TYPE} {{ i32 {record.counters.start}, i32 {record.counters.stop},"
        f" i32 u0x{record.check:08X}, ptr @__eqsel.kind.{record.kind},"
        f" ptr @__eqsel.subject.{index} }}"
        for index, record in enumerate(records)
    )
    # Two numbers' room holds the rest of a line. Some C libraries keep a little for themselves.
    room = 1024 + sum(len(r.subject) + (len(r.counters) + 2) * _LONGEST_NUMBER for r in records)
    return "".join(
        [
            f"{COUNTERS} = internal global [{words} x i64] zeroinitializer\n",
            f"@__eqsel.buffer = internal global [{room} x i8] zeroinitializer\n",
            f"@__eqsel.records = private constant [{len(records)} x {_RECORD_TYPE}] [{table}]\n",
            *(_string(f"@__eqsel.{name}", text) for name, text in strings.items()),
            _fork_handler(words, attributes),
            _writer(len(records), room, attributes),
        ]
    )


def _string(name: str, text: str) -> str:
    """`text` is ASCII."""
    spelled = text.replace("\\", r"\5C").replace('"', r"\22").replace("\n", r"\0A")
    return f'{name} = private constant [{len(text) + 1} x i8] c"{spelled}\\00"\n'


def _fork_handler(words: int, attributes: str) -> str:
    """What happened before a fork is the parent's to report."""
    return f"""
define internal void @__eqsel.forget() {attributes} {{
  call void @llvm.memset.p0.i64(ptr {COUNTERS}, i8 0, i64 {8 * words}, i1 false)
  ret void
}}

define internal void {START}() {attributes} {{
  call i32 @pthread_atfork(ptr null, ptr null, ptr @__eqsel.forget)
  ret void
}}
"""


def _writer(records: int, room: int, attributes: str) -> str:
    """The stream's buffer holds every line, so one write appends them, and no other can cut in.

    A function's line, which has one number, is written even when that is 0.
    """
    fields = "".join(
        f"\n  %{name} = extractvalue {_RECORD_TYPE} %record, {index}"
        for index, name in enumerate(("first", "end", "seed", "kind", "subject"))
    )
    return f"""
define internal void {WRITE}() {attributes} {{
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
  call i32 @setvbuf(ptr %file, ptr @__eqsel.buffer, i32 0, ptr inttoptr (i64 {room} to ptr))
  call i32 (ptr, ptr, ...) @fprintf(ptr %file, ptr @__eqsel.header)
  br label %next
next:
  %index = phi i32 [ 0, %start ], [ %following, %unused ], [ %following, %finish ]
  %finished = icmp eq i32 %index, {records}
  br i1 %finished, label %close, label %read
read:
  %following = add i32 %index, 1
  %record.at = getelementptr {_RECORD_TYPE}, ptr @__eqsel.records, i32 %index
  %record = load {_RECORD_TYPE}, ptr %record.at{fields}
  %size = sub i32 %end, %first
  %is.function = icmp eq i32 %size, 1
  br i1 %is.function, label %begin, label %search
search:
  %tried = phi i32 [ %first, %read ], [ %untried, %unused ]
  %tried.at = getelementptr i64, ptr {COUNTERS}, i32 %tried
  {racy_load("%found", "%tried.at")}
  %ran = icmp ne i64 %found, 0
  br i1 %ran, label %begin, label %unused
unused:
  %untried = add i32 %tried, 1
  %never.ran = icmp eq i32 %untried, %end
  br i1 %never.ran, label %next, label %search
begin:
  call i32 (ptr, ptr, ...) @fprintf(ptr %file, ptr @__eqsel.text, ptr %kind)
  br label %print
print:
  %word = phi i32 [ %first, %begin ], [ %word.next, %print ]
  %check = phi i32 [ %seed, %begin ], [ %check.next, %print ]
  %number.at = getelementptr i64, ptr {COUNTERS}, i32 %word
  {racy_load("%number", "%number.at")}
  call i32 (ptr, ptr, ...) @fprintf(ptr %file, ptr @__eqsel.number, i64 %number)
  %low = trunc i64 %number to i32
  %scaled = mul i32 %check, {CHECK_MULTIPLIER}
  %check.next = add i32 %scaled, %low
  %word.next = add i32 %word, 1
  %printed = icmp eq i32 %word.next, %end
  br i1 %printed, label %finish, label %print
finish:
  call i32 (ptr, ptr, ...) @fprintf(ptr %file, ptr @__eqsel.ending, i32 %check.next, ptr %subject)
  br label %next
close:
  %closed = call i32 @fclose(ptr %file)
  %lost = icmp ne i32 %closed, 0
  br i1 %lost, label %complain, label %done
complain:
  call void @perror(ptr @__eqsel.failure)
  br label %done
done:
  ret void
}}
"""
