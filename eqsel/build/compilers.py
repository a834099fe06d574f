"""Find out what a compiler is, build the plugin with it, and see whether a linker can load that."""

from __future__ import annotations

import fcntl
import mmap
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from tempfile import mkdtemp

from eqsel.build.commands import Command
from eqsel.build.setups import Setup, is_private, own_folder, stamp
from eqsel.errors import InputError
from eqsel.ir.text.dialects import Clang

LIBRARY = "eqsel.so"
PIN = "pinned"  # a file that keeps its folder from being pruned
_MOST_FOLDERS = 64
_OLDEST = 18
_SOURCES = Path(__file__).with_name("plugin")
_CXX_FLAGS = (
    *("--driver-mode=g++", "-std=c++17", "-Os", "-s", "-shared", "-fPIC", "-DNDEBUG", "-w"),
    *("-fno-rtti", "-fno-exceptions", "-fvisibility-inlines-hidden", "-ferror-limit=1"),
)
_SAMPLE, _SAMPLE_BITCODE = b"int sample(void) { return 0; }", "sample.bc"
_RAN = "there are no settings"  # what the plugin says when it is tried alone
_STEP = re.compile(r'^(?: "(?:[^"\\]|\\.)*")+$', re.M | re.S)
_WORD = re.compile(r'"((?:[^"\\]|\\.)*)"', re.S)
_BITCODE = b"BC\xc0\xde"


class NoEntryError(Exception):
    """Why the plugin cannot run in a compiler."""


def _run(*command: str | Path, stdin: bytes = b"", **keywords: str) -> tuple[int, str]:
    """The exit code and all that it prints. `keywords` are for its environment."""
    try:
        done = subprocess.run(
            command,
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | keywords,
        )
    except OSError as error:
        raise InputError(f"cannot run it: {error.strerror}", str(command[0])) from None
    return done.returncode, os.fsdecode(done.stdout)


def _steps(told: str) -> list[list[str]]:
    """The programs that the driver would run, from its answer to `-###`."""
    return [
        [re.sub(r"\\(.)", r"\1", word, flags=re.S) for word in _WORD.findall(line)]
        for line in _STEP.findall(told)
    ]


def find_clang(compiler: Sequence[str]) -> Clang:
    _, told = _run(*compiler, "-###", "-c", "-xc", os.devnull)
    version, steps = re.search(r"clang version (\d+)", told), _steps(told)
    if not version or not steps:
        raise NoEntryError(f"{compiler[-1]} is not clang")
    if int(version[1]) < _OLDEST:
        raise NoEntryError(f"it needs clang {_OLDEST} or later, and this is clang {version[1]}")
    return Clang(os.path.realpath(steps[0][0]), int(version[1]))


def homes() -> list[Path]:
    """Private folders that can be written: in the cache, and with the temporary files."""
    bases = (os.environ.get("XDG_RUNTIME_DIR", ""), os.environ.get("TMPDIR", ""), "/tmp")
    temporary = os.path.join(next(filter(os.path.isabs, bases)), f"eqsel-{os.geteuid()}")
    found = []
    for folder in (own_folder(), temporary):
        with suppress(OSError):
            os.makedirs(folder, 0o700, exist_ok=True)
            holds_code = not os.statvfs(folder).f_flag & os.ST_NOEXEC
            if is_private(folder) and os.access(folder, os.W_OK) and holds_code:
                found.append(Path(folder))
    if not found:
        raise NoEntryError(f"cannot make a private folder at {own_folder()} or {temporary}")
    return found


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which then appears at `path` all at once, unless another is there."""
    path.parent.mkdir(exist_ok=True)
    draft = Path(mkdtemp(prefix=".", dir=path.parent))
    try:
        yield draft
        with suppress(OSError):
            draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def prune(folders: Path) -> None:
    """A launcher makes a folder again when it needs it, but a flag that was printed cannot."""
    with suppress(OSError):
        loose = [each for each in folders.iterdir() if not (each / PIN).exists()]
        for folder in sorted(loose, key=lambda each: -each.stat().st_mtime)[_MOST_FOLDERS:]:
            shutil.rmtree(folder)


def plugin_for(clang: Clang) -> Path:
    """It is built once for each compiler. The second home spares a new cache those seconds."""
    sources = [file.read_bytes() for file in sorted(_SOURCES.iterdir())]
    key = sha256(repr((release_of(clang.path), _CXX_FLAGS, sources)).encode()).hexdigest()[:24]
    own, *_ = places = [home / "plugins" / key for home in homes()]
    if not (own / LIBRARY).exists():
        headers, spare = _headers_of(clang), places[-1]
        with open(spare.parent.with_name("lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (spare / LIBRARY).exists():
                _copy(spare, own)
            elif not (own / LIBRARY).exists():
                _build(clang, headers, own)
                with suppress(OSError):
                    _copy(own, spare)
    return own / LIBRARY


def release_of(program: str) -> tuple[str, int, int]:
    """It changes when the program is upgraded, but is the same on each machine that installs it."""
    found = os.stat(program)
    return program, found.st_size, found.st_mtime_ns


def _copy(built: Path, place: Path) -> None:
    if not (place / LIBRARY).exists():
        shutil.rmtree(place, ignore_errors=True)
        with new_folder(place) as draft:
            shutil.copytree(built, draft, dirs_exist_ok=True)


def _headers_of(clang: Clang) -> Path:
    prefix = Path(clang.path).parent.parent
    with suppress(OSError):
        config = (prefix / "include/llvm/Config/llvm-config.h").read_text()
        if f"#define LLVM_VERSION_MAJOR {clang.version}\n" in config:
            return prefix / "include"
    debian = f"llvm-{clang.version}-dev"
    if (prefix / "conda-meta").exists():
        package = f"conda-forge's llvmdev={clang.version} and clangxx={clang.version}"
    elif prefix.name == f"llvm-{clang.version}":
        package = debian
    else:
        package = f"{debian} (Debian, Ubuntu), llvm-devel (Fedora) or llvmdev (conda-forge)"
    wanted = f"LLVM {clang.version}'s headers in {prefix / 'include'}"
    raise NoEntryError(f"its plugin needs {wanted}: install {package}")


def _build(clang: Clang, headers: Path, place: Path) -> None:
    """A fault of the source or of the compiler is remembered, so that each file need not wait."""
    if (refusal := place.with_suffix(".refused")).exists():
        raise NoEntryError(refusal.read_text())
    shutil.rmtree(place, ignore_errors=True)
    with new_folder(place) as draft:
        library, source = draft / LIBRARY, _SOURCES / "pass.cpp"
        build = clang.path, *_CXX_FLAGS, f"-I{headers}", source, "-o", library
        code, said = _run(*build, TMPDIR=str(draft))
        problem = f"{clang.path} cannot build its plugin: {_first_error(said)}"
        is_lasting = bool(re.search(r":\d+:\d+: error: ", said))
        if not code:
            sample = clang.path, "-O2", "-fPIC", "-c", "-xc", "-", "-o", draft / _SAMPLE_BITCODE
            code, said = _run(*sample, f"-fpass-plugin={library}", stdin=_SAMPLE)
            if not code and _RAN in said and not _run(*sample, "-flto", stdin=_SAMPLE)[0]:
                return
            problem = f"{clang.path} cannot run its plugin: {_first_error(said)}"
            is_lasting = not code or "undefined symbol" in said
        if is_lasting:
            refusal.write_text(problem)
        raise NoEntryError(problem)


def _first_error(said: str) -> str:
    lines = said.splitlines() or ["it says nothing"]
    return next((line for line in lines if "error" in line.lower()), lines[-1])


def linker_obstacle(linker: str, library: Path) -> str:
    """Why the plugin cannot run in this linker, if it cannot."""
    if not (path := shutil.which(linker)):
        return f"for LTO it needs lld, and there is no {linker}"
    approval = library.with_name(f"linker-{sha256(repr((path, stamp(path))).encode()).hexdigest()}")
    if approval.exists():
        return ""
    if not re.search("LLD .*compatible with GNU", _run(path, "--version")[1]):
        return "for LTO, link an ELF target with lld: pass -fuse-ld=lld"
    sample = library.with_name(_SAMPLE_BITCODE)
    code, said = _run(path, "-shared", f"--load-pass-plugin={library}", sample, "-o", os.devnull)
    if code or _RAN not in said:
        return (
            f"{path} cannot load the plugin: for LTO it needs an lld that shares clang's LLVM"
            f" library ({_first_error(said)})"
        )
    with suppress(OSError):
        approval.touch()
    return ""


def lld_of(compiler: Sequence[str]) -> str:
    return _run(*compiler, "-print-prog-name=ld.lld")[1].strip()


def flags_for_link(command: Command, setup: Setup) -> tuple[list[str], str]:
    """The linker's flags, or else why bitcode will go past eqsel. lld gets them for any link."""
    if command.has("@"):
        return [], "its arguments can be read only once" * command.has("-flto")
    *_, link = [[""], *_steps(_run(*command.with_flags(["-###"]))[1])]
    if not link[0] or link[1:2] in (["-cc1"], ["-cc1as"]):
        return [], ""
    is_for_windows = any(flag == "-m" and "pe" in word[-3:] for flag, word in pairwise(link))
    obstacle = setup.obstacle or linker_obstacle(link[0], Path(setup.library))
    obstacle = obstacle or "for LTO, link an ELF target" * is_for_windows
    return ([], obstacle * _has_bitcode(link)) if obstacle else (setup.link_flags, "")


def link_inputs(words: Sequence[str]) -> list[str]:
    """The words of a link, with the file for each library that its own `-L` folders have."""
    inputs = [word for flag, word in pairwise(["", *words]) if flag != "-o"]
    folders = [word[2:] or after for word, after in pairwise([*words, ""]) if word[:2] == "-L"]
    for name in (word[2:] for word in words if word.startswith("-l")):
        files = [name[1:]] if name[:1] == ":" else [f"lib{name}.so", f"lib{name}.a"]
        paths = (os.path.join(folder, file) for folder in folders for file in files)
        inputs.append(next(filter(os.path.isfile, paths), ""))
    return inputs


def _has_bitcode(link: Sequence[str]) -> bool:
    """GNU ld loads LLVM's LTO plugin by itself when it meets bitcode, even inside an archive."""
    return any(w.startswith("-plugin-opt=O") or _holds_bitcode(w) for w in link_inputs(link[1:]))


def _holds_bitcode(path: str) -> bool:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                is_archive = data[:8] == b"!<arch>\n"
                return data.find(b"`\n" + _BITCODE) >= 0 if is_archive else data[:4] == _BITCODE
    return False
