"""The IR that holds a module's counters, and appends them to the profile.

That happens at exit, on SIGTERM and on demand. So it takes no lock of the C library's, and
allocates nothing.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from eqsel.profile.lines import CHECK_MULTIPLIER, HEADER, check_value
from eqsel.profile.predictor import READY, racy_load

COUNTERS, START, STOP = "@__eqsel.counters", "@__eqsel.start", "@__eqsel.stop"
WRITE, ON_DEMAND = "@__eqsel.write", "eqsel_write_profile"
# Programs use names such as `open`, `write` and `signal` for things of their own, but not these.
_LIBC = {
    "getenv": "declare ptr @getenv(ptr)",
    "fopen": "declare ptr @fopen(ptr, ptr)",
    "fileno": "declare i32 @fileno(ptr)",
    "fclose": "declare i32 @fclose(ptr)",
    "openat": "declare i32 @openat(i32, ptr, i32, ...)",
    "writev": "declare ptr @writev(i32, ptr, i32)",  # `ssize_t` is as wide as a pointer
    "sprintf": "declare i32 @sprintf(ptr, ptr, ...)",
    "perror": "declare void @perror(ptr)",
    "pthread_atfork": "declare i32 @pthread_atfork(ptr, ptr, ptr)",
    "sched_yield": "declare i32 @sched_yield()",
    "sigaction": "declare i32 @sigaction(i32, ptr, ptr)",
    "sigfillset": "declare i32 @sigfillset(ptr)",
    "sigprocmask": "declare i32 @sigprocmask(i32, ptr, ptr)",
    "getpid": "declare i32 @getpid()",
    "close": "declare i32 @close(i32)",  # only used if the module has no namesake
}
# Subjects differ mostly in their numbers. What lies between those is stored once.
_NUMBERS = re.compile(r"(?<=[\[,])(\d+(?:,\d+)?)")
# A record is so many words, and then where each piece of its subject starts in the text.
_FIELDS = ("length", "first", "end", "seed", "kind")
_LONGEST_NUMBER = len(f" {2**64}")

# A program and its shared libraries have one list of modules, and one lock on it.
_MODULES, _LOCK, _NODE = "@__eqsel.2.modules", "@__eqsel.2.lock", "@__eqsel.node"
_NODE_TYPE = "{ ptr, ptr, ptr }"  # the next, its `WRITE`, and its `struct sigaction` for SIGTERM
_SIGTERM = 15
_OPAQUE = "[32 x i64]"  # room for any system's `sigset_t` or `struct sigaction`


class _System(NamedTuple):
    here: int  # AT_FDCWD
    append: int  # O_WRONLY | O_CREAT | O_APPEND
    set_mask: int  # SIG_SETMASK
    handler: int = 0  # where `sa_handler` lies, in pointers
    prefix: str = ""  # of a C function's symbol
    sender: str = "sigqueue"  # of a signal to this process


_SYSTEMS = {
    "^mips.*linux": _System(-100, 0x109, 3, handler=1),
    "^sparc.*linux": _System(-100, 0x209, 4),
    "apple": _System(-2, 0x209, 3, prefix="_", sender="raise"),
    "bsd": _System(-100, 0x209, 3, sender="raise"),
    "": _System(-100, 0x441, 2),
}
_SENDERS = {
    "sigqueue": ("declare i32 @sigqueue(i32, i32, ptr)", f"i32 %process, i32 {_SIGTERM}, ptr null"),
    "raise": ("declare i32 @raise(i32)", f"i32 {_SIGTERM}"),
}


class Record(NamedTuple):
    """A line of the profile, but for its numbers. It is written if a counter has risen."""

    kind: str
    subject: str
    counters: range

    @property
    def check(self) -> int:
        return check_value(f"{self.kind} {self.subject}")


def _system(triple: str) -> _System:
    return next(each for pattern, each in _SYSTEMS.items() if re.search(pattern, triple))


def libc(triple: str, own: Collection[str]) -> dict[str, str]:
    """The declarations that the runtime needs, by name."""
    sender = _system(triple).sender
    needed = {name: line for name, line in _LIBC.items() if name != "close" or name not in own}
    return needed | {sender: _SENDERS[sender][0]}


def runtime(records: list[Record], attributes: str, triple: str, own: Collection[str]) -> str:
    """`own` are the names that the module defines."""
    system = _system(triple)
    words = max(record.counters.stop for record in records)
    table, starts = _packed(records)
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
        "pieces": "\0".join(starts),
    }
    # Two numbers' room holds the rest of a line.
    room = 64 + sum(
        len(r.subject) + (len(r.counters) * (r.kind != "outline") + 2) * _LONGEST_NUMBER
        for r in records
    )
    return "".join(
        [
            # The counters, and then how much of each is in the profile already.
            f"{COUNTERS} = internal global [{2 * words} x i64] zeroinitializer\n",
            f"@__eqsel.buffer = internal global [{room} x i8] zeroinitializer\n",
            f"@__eqsel.records = private constant [{len(table)} x i32] [{listed}]\n",
            *(_string(f"@__eqsel.{name}", text) for name, text in strings.items()),
            _life(words, system, attributes),
            _lock(system, attributes),
            _all_modules(system, own, attributes),
            _writer(len(table), words, starts, attributes),
        ]
    )


def _packed(records: list[Record]) -> tuple[list[int], dict[str, int]]:
    """The records' words, and where each piece of text starts. Pointers would need relocations."""
    table, starts, size = list[int](), dict[str, int](), 0
    for record in records:
        pieces = [record.kind, *_NUMBERS.split(record.subject)]
        for piece in pieces:
            if piece not in starts:
                starts[piece], size = size, size + len(piece) + 1
        length, counters = len(_FIELDS) - 1 + len(pieces), record.counters
        table += [length, counters.start, counters.stop, record.check]
        table += [starts[piece] for piece in pieces]
    return table, starts


def _string(name: str, text: str) -> str:
    """`text` is ASCII."""
    spelled = text.replace("\\", r"\5C").replace('"', r"\22").replace("\n", r"\0A")
    spelled = f"{spelled}\0".replace("\0", r"\00")
    return f'{name} = private constant [{len(text) + 1} x i8] c"{spelled}"\n'


def _life(words: int, system: _System, attributes: str) -> str:
    """A module's constructor and destructor. What happened before a fork is the parent's to report.

    The first module takes SIGTERM if nothing else has, and hands it on when it is unloaded.
    """
    action = ", ".join([*["ptr null"] * system.handler, "ptr @__eqsel.terminate"])
    head = f"[{system.handler + 1} x ptr]"
    action = f"{{ {head}, {_OPAQUE} }} {{ {head} [{action}], {_OPAQUE} zeroinitializer }}"
    return f"""
{_MODULES} = weak global ptr null
{_NODE} = internal global {_NODE_TYPE} {{ ptr null, ptr {WRITE}, ptr @__eqsel.action }}
@__eqsel.action = private constant {action}
@__eqsel.no.action = private constant {_OPAQUE} zeroinitializer

define internal void @__eqsel.forget() {attributes} {{
  call void @llvm.memset.p0.i64(ptr {COUNTERS}, i8 0, i64 {16 * words}, i1 false)
  store volatile i32 0, ptr {_LOCK}
  ret void
}}

define internal ptr @__eqsel.handler() {attributes} {{
  %action = alloca {_OPAQUE}
  call i32 @sigaction(i32 {_SIGTERM}, ptr null, ptr %action)
  %handler.at = getelementptr ptr, ptr %action, i32 {system.handler}
  %handler = load ptr, ptr %handler.at
  ret ptr %handler
}}

define internal void {START}() {attributes} {{
entry:
  %mask = alloca {_OPAQUE}
  store volatile i8 1, ptr {READY}
  call i32 @pthread_atfork(ptr null, ptr null, ptr @__eqsel.forget)
  call void @__eqsel.lock(ptr %mask)
  %first = load ptr, ptr {_MODULES}
  store ptr %first, ptr {_NODE}
  store ptr {_NODE}, ptr {_MODULES}
  %handler = call ptr @__eqsel.handler()
  %is.free = icmp eq ptr %handler, null
  br i1 %is.free, label %take, label %done
take:
  call i32 @sigaction(i32 {_SIGTERM}, ptr @__eqsel.action, ptr null)
  br label %done
done:
  call void @__eqsel.unlock(ptr %mask)
  ret void
}}

define internal void {STOP}() {attributes} {{
entry:
  %mask = alloca {_OPAQUE}
  %path = call ptr @__eqsel.path()
  %stream = call ptr @fopen(ptr %path, ptr @__eqsel.append)
  call void @__eqsel.lock(ptr %mask)
  %failed = icmp eq ptr %stream, null
  br i1 %failed, label %complain, label %write
write:
  %file = call i32 @fileno(ptr %stream)
  %written = call i32 {WRITE}(i32 %file)
  %closed = call i32 @fclose(ptr %stream)
  %status = or i32 %written, %closed
  %lost = icmp ne i32 %status, 0
  br i1 %lost, label %complain, label %search
complain:
  call void @perror(ptr @__eqsel.failure)
  br label %search
search:
  %link = phi ptr [ {_MODULES}, %write ], [ {_MODULES}, %complain ], [ %node, %compare ]
  %node = load ptr, ptr %link
  %is.end = icmp eq ptr %node, null
  br i1 %is.end, label %done, label %compare
compare:
  %is.this = icmp eq ptr %node, {_NODE}
  br i1 %is.this, label %leave, label %search
leave:
  %next = load ptr, ptr {_NODE}
  store ptr %next, ptr %link
  %handler = call ptr @__eqsel.handler()
  %is.own = icmp eq ptr %handler, @__eqsel.terminate
  br i1 %is.own, label %look, label %done
look:
  %heir = load ptr, ptr {_MODULES}
  %is.last = icmp eq ptr %heir, null
  br i1 %is.last, label %give, label %ask
ask:
  %inherited.at = getelementptr {_NODE_TYPE}, ptr %heir, i32 0, i32 2
  %inherited = load ptr, ptr %inherited.at
  br label %give
give:
  %action = phi ptr [ @__eqsel.no.action, %look ], [ %inherited, %ask ]
  call i32 @sigaction(i32 {_SIGTERM}, ptr %action, ptr null)
  br label %done
done:
  call void @__eqsel.unlock(ptr %mask)
  ret void
}}
"""


def _lock(system: _System, attributes: str) -> str:
    """Its holder takes no signals, so a handler waits only for another thread."""
    return f"""
{_LOCK} = weak global i32 0

define internal void @__eqsel.lock(ptr %mask) {attributes} {{
entry:
  %all = alloca {_OPAQUE}
  call i32 @sigfillset(ptr %all)
  call i32 @sigprocmask(i32 {system.set_mask}, ptr %all, ptr %mask)
  br label %try
try:
  %held = atomicrmw xchg ptr {_LOCK}, i32 1 acquire
  %is.held = icmp ne i32 %held, 0
  br i1 %is.held, label %wait, label %done
wait:
  call i32 @sched_yield()
  br label %try
done:
  ret void
}}

define internal void @__eqsel.unlock(ptr %mask) {attributes} {{
  store atomic i32 0, ptr {_LOCK} release, align 4
  call i32 @sigprocmask(i32 {system.set_mask}, ptr %mask, ptr null)
  ret void
}}
"""


def _all_modules(system: _System, own: Collection[str], attributes: str) -> str:
    """`ON_DEMAND`, and the handler of SIGTERM, which then lets the signal end the program.

    A program's own handler may call the one that it replaced, and must not be ended by that.
    """
    # `\01` gives the symbol another name in the IR than the module's own declaration of it.
    on_demand = f"""
define weak i32 @"\\01{system.prefix}{ON_DEMAND}"() {attributes} {{
  %status = call i32 @__eqsel.write.all()
  ret i32 %status
}}
"""
    opening = f"i32 {system.here}, ptr %path, i32 {system.append}, i32 {0o666}"
    return f"""{on_demand * (ON_DEMAND not in own)}
define internal ptr @__eqsel.path() {attributes} {{
  %named = call ptr @getenv(ptr @__eqsel.variable)
  %unset = icmp eq ptr %named, null
  %text = select i1 %unset, ptr @__eqsel.default, ptr %named
  %initial = load i8, ptr %text
  %blank = icmp eq i8 %initial, 0
  %path = select i1 %blank, ptr @__eqsel.default, ptr %text
  ret ptr %path
}}

define internal i32 @__eqsel.write.all() {attributes} {{
entry:
  %mask = alloca {_OPAQUE}
  %path = call ptr @__eqsel.path()
  %file = call i32 (i32, ptr, i32, ...) @openat({opening})
  %failed = icmp slt i32 %file, 0
  br i1 %failed, label %complain, label %start
start:
  call void @__eqsel.lock(ptr %mask)
  br label %next
next:
  %link = phi ptr [ {_MODULES}, %start ], [ %node, %write ]
  %status = phi i32 [ 0, %start ], [ %status.next, %write ]
  %node = load ptr, ptr %link
  %is.end = icmp eq ptr %node, null
  br i1 %is.end, label %close, label %write
write:
  %writer.at = getelementptr {_NODE_TYPE}, ptr %node, i32 0, i32 1
  %writer = load ptr, ptr %writer.at
  %written = call i32 %writer(i32 %file)
  %status.next = or i32 %status, %written
  br label %next
close:
  {"call i32 @close(i32 %file)" * ("close" not in own)}
  call void @__eqsel.unlock(ptr %mask)
  %lost = icmp ne i32 %status, 0
  br i1 %lost, label %complain, label %done
complain:
  call void @perror(ptr @__eqsel.failure)
  ret i32 -1
done:
  ret i32 0
}}

define internal void @__eqsel.terminate(i32 %signal) {attributes} {{
entry:
  %handler = call ptr @__eqsel.handler()
  %is.own = icmp eq ptr %handler, @__eqsel.terminate
  br i1 %is.own, label %end, label %done
end:
  call i32 @__eqsel.write.all()
  call i32 @sigaction(i32 {_SIGTERM}, ptr @__eqsel.no.action, ptr null)
  %process = call i32 @getpid()
  call i32 @{system.sender}({_SENDERS[system.sender][1]})
  br label %done
done:
  ret void
}}
"""


def _writer(size: int, words: int, starts: dict[str, int], attributes: str) -> str:
    """It gives what the counters gained since the last time, and returns 0 or -1.

    The buffer holds every line, so one write appends them, and no other can cut in. A function's
    line is written even when its number is 0. An outline has no numbers.
    """
    fields = "".join(
        f"\n  %{name}.at = getelementptr i32, ptr %record, i32 {index}"
        f"\n  %{name} = load i32, ptr %{name}.at"
        for index, name in enumerate(_FIELDS)
    )

    def put(format: str, argument: str = "ptr null", name: str = "") -> str:
        name = f"%put.{name or format}"
        return f"""{name}.at = load ptr, ptr %cursor
  {name} = call i32 (ptr, ptr, ...) @sprintf(ptr {name}.at, ptr @__eqsel.{format}, {argument})
  {name}.end = getelementptr i8, ptr {name}.at, i32 {name}
  store ptr {name}.end, ptr %cursor"""

    def gain(name: str, word: str) -> str:
        """Where threads race, a counter may even go back."""
        return f"""{name}.at = getelementptr i64, ptr {COUNTERS}, i32 {word}
  {racy_load(f"{name}.now", f"{name}.at")}
  {name}.told.at = getelementptr i64, ptr {name}.at, i32 {words}
  {name}.told = load i64, ptr {name}.told.at
  {name} = call i64 @llvm.usub.sat.i64(i64 {name}.now, i64 {name}.told)"""

    return f"""
@__eqsel.vector = internal global {{ ptr, ptr }} {{ ptr @__eqsel.buffer, ptr null }}

define internal i32 {WRITE}(i32 %file) {attributes} {{
start:
  %cursor = alloca ptr
  store ptr @__eqsel.buffer, ptr %cursor
  {put("header")}
  br label %next
next:
  %index = phi i32 [ 0, %start ], [ %following, %unused ], [ %following, %finish ]
  %finished = icmp eq i32 %index, {size}
  br i1 %finished, label %send, label %read
read:
  %record = getelementptr i32, ptr @__eqsel.records, i32 %index{fields}
  %following = add i32 %index, %length
  %is.function = icmp eq i32 %kind, {starts["function"]}
  br i1 %is.function, label %begin, label %search
search:
  %tried = phi i32 [ %first, %read ], [ %untried, %unused ]
  {gain("%found", "%tried")}
  %ran = icmp ne i64 %found, 0
  br i1 %ran, label %begin, label %unused
unused:
  %untried = add i32 %tried, 1
  %never.ran = icmp eq i32 %untried, %end
  br i1 %never.ran, label %next, label %search
begin:
  %kind.text = getelementptr i8, ptr @__eqsel.pieces, i32 %kind
  {put("text", "ptr %kind.text", "kind")}
  %is.outline = icmp eq i32 %kind, {starts.get("outline", -1)}
  br i1 %is.outline, label %seal, label %print
print:
  %word = phi i32 [ %first, %begin ], [ %word.next, %print ]
  %check = phi i32 [ %seed, %begin ], [ %check.next, %print ]
  {gain("%number", "%word")}
  %told = add i64 %number.told, %number
  store i64 %told, ptr %number.told.at
  {put("number", "i64 %number")}
  %low = trunc i64 %number to i32
  %scaled = mul i32 %check, {CHECK_MULTIPLIER}
  %check.next = add i32 %scaled, %low
  %word.next = add i32 %word, 1
  %printed = icmp eq i32 %word.next, %end
  br i1 %printed, label %seal, label %print
seal:
  %sealed = phi i32 [ %seed, %begin ], [ %check.next, %print ]
  {put("check", "i32 %sealed")}
  br label %subject
subject:
  %field = phi i32 [ {len(_FIELDS)}, %seal ], [ %field.next, %subject ]
  %piece.at = getelementptr i32, ptr %record, i32 %field
  %piece = load i32, ptr %piece.at
  %piece.text = getelementptr i8, ptr @__eqsel.pieces, i32 %piece
  {put("text", "ptr %piece.text", "piece")}
  %field.next = add i32 %field, 1
  %is.whole = icmp eq i32 %field.next, %length
  br i1 %is.whole, label %finish, label %subject
finish:
  {put("newline")}
  br label %next
send:
  %last = load ptr, ptr %cursor
  %to = ptrtoint ptr %last to i64
  %bytes = sub i64 %to, ptrtoint (ptr @__eqsel.buffer to i64)
  %wanted = inttoptr i64 %bytes to ptr
  store ptr %wanted, ptr getelementptr (ptr, ptr @__eqsel.vector, i32 1)
  %sent = call ptr @writev(i32 %file, ptr @__eqsel.vector, i32 1)
  %is.short = icmp ne ptr %sent, %wanted
  %status = sext i1 %is.short to i32
  ret i32 %status
}}
"""
