"""Read a compiler's command line, and hand this process over to another program."""

import _signal  # type: ignore[import-not-found]
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# What autoconf, CMake and Meson compile to learn about the compiler. The plugin reads it too.
CONFIGURE_PROBES = (
    r"(^|/)(conftest|CMakeC(XX)?Compiler(Id|ABI))\.(c|cc|cpp)$"
    r"|(^|/)(CMakeFiles/(CMakeScratch|CMakeTmp)|meson-private)/"
)
_MAKE_NO_CODE = {"-E", "-M", "-MM", "-fsyntax-only", "-emit-llvm", "-###", "--version", "--help"}
_SOURCES = (".c", ".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".m", ".mm", ".i", ".ii", ".cppm")


class Command:
    """A compiler's command line, as far as it can be read without asking the compiler."""

    def __init__(self, words: list[str]) -> None:
        self.words, end = words, 1
        # There may be a launcher first, such as ccache.
        while words[end:] and not _is_compiler(words[end - 1]) and _leads_on(words[end]):
            end += 1
        self.compiler = words[:end]
        self.arguments = [each for word in words[end:] for each in _expanded(word)]

    @property
    def makes_code(self) -> bool:
        return _MAKE_NO_CODE.isdisjoint(self.arguments)

    @property
    def may_link(self) -> bool:
        return self.makes_code and {"-c", "-S"}.isdisjoint(self.arguments)

    @property
    def sources(self) -> list[str]:
        return [word for word in self._operands() if word.endswith(_SOURCES) and word[0] != "-"]

    @property
    def compiles(self) -> bool:
        return self.makes_code and (bool(self.sources) or self.has("-x"))

    @property
    def optimizes(self) -> bool:
        levels = [word for word in self.arguments if word.startswith("-O")]
        return self.compiles and levels[-1:] not in ([], ["-O0"])

    @property
    def outputs(self) -> list[str]:
        pairs = zip(self.arguments, self.arguments[1:], strict=False)
        if named := [word for flag, word in pairs if flag == "-o"]:
            return named[-1:]
        suffix = ".s" if "-S" in self.arguments else ".o"
        stems = (os.path.splitext(os.path.basename(source))[0] for source in self.sources)
        return ["a.out"] if self.may_link else [stem + suffix for stem in stems]

    def has(self, *prefixes: str) -> bool:
        return any(word.startswith(prefixes) for word in self.arguments)

    def with_flags(self, flags: list[str]) -> list[str]:
        words = self.words
        end = words.index("--") if "--" in words else len(words)  # only files follow that
        return [*words[:end], *flags, *words[end:]]

    def _operands(self) -> list[str]:
        pairs = zip(["", *self.arguments], self.arguments, strict=False)
        return [word for flag, word in pairs if flag != "-o"]


def _is_compiler(word: str) -> bool:
    return "clang" in os.path.basename(word)


def _leads_on(word: str) -> bool:
    """Whether it is a program, or a variable for `env`."""
    if word[:1] in "-@" or word.endswith((*_SOURCES, ".o", ".a", ".so")):
        return False
    folders = [""] if "/" in word else os.environ.get("PATH", "").split(":")
    paths = (os.path.join(folder, word) for folder in folders)
    return "=" in word or any(os.path.isfile(path) and os.access(path, os.X_OK) for path in paths)


def _expanded(word: str) -> list[str]:
    """The words of a response file. A pipe can be read only once, and that is for the compiler."""
    if word[:1] != "@" or word.startswith(("@/dev/", "@/proc/")) or not os.path.isfile(word[1:]):
        return [word]
    import shlex

    try:
        with open(word[1:], encoding="utf-8-sig", errors="surrogateescape") as file:
            return shlex.split(file.read())
    except (OSError, ValueError):
        return [word]


def pass_over(cause: str, severity: str, is_strict: bool) -> None:
    if is_strict:
        fail(f"not optimized by eqsel: {cause}", 1)
    print(f"eqsel: {severity}: not optimized by eqsel: {cause}", file=sys.stderr, flush=True)


def fail(cause: str, code: int = 2) -> "NoReturn":
    print(f"eqsel: error: {cause}", file=sys.stderr)
    sys.exit(code)


def become(command: list[str]) -> "NoReturn":
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        fail(f"{command[0]}: cannot run it: {error.strerror}")


def python_command(module: str, function: str) -> list[str]:
    """It runs this very eqsel, from any folder and in any environment."""
    here = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    # The first entry is the folder of the script, or the working directory.
    search = [*map(os.path.abspath, sys.path[not sys.flags.safe_path :])]
    search = search if here in search else [here, *search]
    program = f"import sys; sys.path[:] = {search!r}; from {module} import {function}; {function}()"
    return [sys.executable, "-I", "-c", program]


def die_of_ctrl_c() -> None:
    """As a compiler does. A shell's script goes on after a command that merely exits."""
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)


def restore_locale() -> None:
    """Where there is no locale, Python sets LC_CTYPE, and the user's programs would inherit it."""
    if "LC_CTYPE" in os.environ and os.path.exists("/proc/self/environ"):
        del os.environ["LC_CTYPE"]
        with open("/proc/self/environ", "rb") as file:
            for entry in file.read().split(b"\0"):
                if entry.startswith(b"LC_CTYPE="):
                    os.environb[b"LC_CTYPE"] = entry.partition(b"=")[2]
