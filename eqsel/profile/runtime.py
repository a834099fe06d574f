"""The IR that holds a module's counters, and appends them to the profile at exit."""

from __future__ import annotations

import re
from typing import NamedTuple

from eqsel.profile.lines import CHECK_MULTIPLIER, HEADER, check_value
from eqsel.profile.predictor import READY, racy_load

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
# Subjects differ mostly in their numbers. What lies between those is stored once.
_NUMBERS = re.compile(r"(?<=[\[,])(\d+(?:,\d+)?)")
# A record is so many words, and then where each piece of its subject starts in the text.
_FIELDS = ("length", "first", "end", "seed", "kind")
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
    table, pieces = _packed(records)
    listed = ", ".join(f"i32 {word}" for word in table)
    strings = {
        "variable": "EQSEL_PROFILE_FILE",
        "default": "default.eqprof",
        "append": "a",
        "header": f"{HEADER}\n",
        "text": "%s",
        "number": " %llu",
        "check": " %08x ",
        "newline": "\n",
        "failure": "eqsel: cannot write the profile",
        "pieces": pieces,
    }
    # Two numbers' room holds the rest of a line. Some C libraries keep a little for themselves.
    room = 1024 + sum(len(r.subject) + (len(r.counters) + 2) * _LONGEST_NUMBER for r in records)
    return "".join(
        [
            f"{COUNTERS} = internal global [{words} x i64] zeroinitializer\n",
            f"@__eqsel.buffer = internal global [{room} x i8] zeroinitializer\n",
            f"@__eqsel.records = private constant [{len(table)} x i32] [{listed}]\n",
            *(_string(f"@__eqsel.{name}", text) for name, text in strings.items()),
            _fork_handler(words, attributes),
            _writer(len(table), room, attributes),
        ]
    )


def _packed(records: list[Record]) -> tuple[list[int], str]:
    """The records' words, and the text that they point into. Pointers would need relocations."""
    table, starts, size = list[int](), dict[str, int](), 0
    for record in records:
        pieces = [record.kind, *_NUMBERS.split(record.subject)]
        for piece in pieces:
            if piece not in starts:
                starts[piece], size = size, size + len(piece) + 1
        length, counters = len(_FIELDS) - 1 + len(pieces), record.counters
        table += [length, counters.start, counters.stop, record.check]
        table += [starts[piece] for piece in pieces]
    return table, "\0".join(starts)


def _string(name: str, text: str) -> str:
    """`text` is ASCII."""
    spelled = text.replace("\\", r"\5C").replace('"', r"\22").replace("\n", r"\0A")
    spelled = f"{spelled}\0".replace("\0", r"\00")
    return f'{name} = private constant [{len(text) + 1} x i8] c"{spelled}"\n'


def _fork_handler(words: int, attributes: str) -> str:
    """What happened before a fork is the parent's to report."""
    return f"""
define internal void @__eqsel.forget() {attributes} {{
  call void @llvm.memset.p0.i64(ptr {COUNTERS}, i8 0, i64 {8 * words}, i1 false)
  ret void
}}

define internal void {START}() {attributes} {{
  store volatile i8 1, ptr {READY}
  call i32 @pthread_atfork(ptr null, ptr null, ptr @__eqsel.forget)
  ret void
}}
"""


def _writer(words: int, room: int, attributes: str) -> str:
    """The stream's buffer holds every line, so one write appends them, and no other can cut in.

    A function's line, which has one number, is written even when that is 0.
    """
    fields = "".join(
        f"\n  %{name}.at = getelementptr i32, ptr %record, i32 {index}"
        f"\n  %{name} = load i32, ptr %{name}.at"
        for index, name in enumerate(_FIELDS)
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
  %finished = icmp eq i32 %index, {words}
  br i1 %finished, label %close, label %read
read:
  %record = getelementptr i32, ptr @__eqsel.records, i32 %index{fields}
  %following = add i32 %index, %length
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
  %kind.text = getelementptr i8, ptr @__eqsel.pieces, i32 %kind
  call i32 (ptr, ptr, ...) @fprintf(ptr %file, ptr @__eqsel.text, ptr %kind.text)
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
  br i1 %printed, label %seal, label %print
seal:
  call i32 (ptr, ptr, ...) @fprintf(ptr %file, ptr @__eqsel.check, i32 %check.next)
  br label %subject
subject:
  %field = phi i32 [ {len(_FIELDS)}, %seal ], [ %field.next, %subject ]
  %piece.at = getelementptr i32, ptr %record, i32 %field
  %piece = load i32, ptr %piece.at
  %piece.text = getelementptr i8, ptr @__eqsel.pieces, i32 %piece
  call i32 (ptr, ptr, ...) @fprintf(ptr %file, ptr @__eqsel.text, ptr %piece.text)
  %field.next = add i32 %field, 1
  %is.whole = icmp eq i32 %field.next, %length
  br i1 %is.whole, label %finish, label %subject
finish:
  call i32 (ptr, ptr, ...) @fprintf(ptr %file, ptr @__eqsel.newline)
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
