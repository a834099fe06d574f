"""The servers that stay between the commands of a build."""

import os
import shutil
import signal
import stat
import subprocess
import sys

import psutil
import pytest
from commands import (
    ROOT,
    eqsel,
    improvable,
    needs,
    private_servers,
    read_files,
    run,
    servers_in,
    wait_until,
    write_files,
)
from projects import SOURCES

pytestmark = needs("clang-22")
WITH_PATIENCE = """
import sys
from eqsel.__main__ import main
from eqsel.build import client
client.IDLE_SECONDS = float(sys.argv.pop(1))
main()
"""


class Build:
    """A project whose servers have a folder of their own."""

    def __init__(self, folder, runtime):
        self.folder, self.runtime = write_files(folder, SOURCES), runtime
        self.sockets = self.runtime / f"eqsel-{os.geteuid()}"

    def start(self, arguments="pad.c", flags="-v --no-cache", patience=300, **env):
        env = {"XDG_RUNTIME_DIR": str(self.runtime), "EQSEL_NO_SERVER": ""} | env
        env["EQSEL_FLAGS"] = flags
        command = [sys.executable, "-c", WITH_PATIENCE, str(patience), "cc", "clang-22", "-O2"]
        return subprocess.Popen(
            [*command, "-c", *arguments.split()],
            cwd=self.folder,
            env=os.environ | env,
            stderr=subprocess.PIPE,
        )

    def compile(self, **how):
        """Reading to the end also shows that no server holds the pipe."""
        said = (process := self.start(**how)).communicate(timeout=200)[1].decode()
        assert process.returncode == 0, said
        return said

    def servers(self):
        return servers_in(self.runtime)


@pytest.fixture
def build(tmp_path):
    with private_servers() as runtime:
        yield Build(tmp_path, runtime)


def test_one_private_server_serves_a_build_and_its_death_costs_nothing(build):
    assert "changed 1 of 1" in build.compile()
    improved, [server] = (build.folder / "pad.o").read_bytes(), build.servers()
    assert stat.S_IMODE(build.sockets.stat().st_mode) == 0o700
    worker = server.children()
    assert "changed 1 of 1" in build.compile()
    assert (build.servers(), server.children()) == ([server], worker)

    server.suspend()
    waiting = build.start()
    wait_until(lambda: psutil.Process(waiting.pid).net_connections("unix"))
    server.kill()
    assert b"changed 1 of 1" in waiting.communicate()[1]
    assert (build.folder / "pad.o").read_bytes() == improved
    assert "changed 1 of 1" in build.compile()
    assert len(build.servers()) == 1


def test_a_server_that_dies_after_the_compile_repeats_no_diagnostic(build):
    write_files(build.folder, {"many.c": "#warning once\n" + SOURCES["pad.c"]})
    command = build.start("many.c", TMPDIR=str(build.runtime))
    [server] = wait_until(build.servers)
    wait_until((build.folder / "many.o").exists)
    server.terminate()
    said = command.communicate()[1].decode()
    assert (command.returncode, said.count("warning: once")) == (0, 1)
    assert "changed 1 of 1" in said
    assert list(build.runtime.iterdir()) == [build.sockets]


def test_a_changed_file_gets_another_worker(build):
    workers = set()
    for name in ("one", "two", "two"):
        write_files(build.folder, {"my.rules": f"; {name}\n"})
        build.compile(flags="--no-cache --rules my.rules")
        workers.update(*(server.children() for server in build.servers()))
    assert len(workers) == 2
    write_files(build.folder, {"my.rules": "(broken"})
    failed = build.start(flags="--rules my.rules")
    assert b"my.rules:1" in failed.communicate()[1]
    assert failed.returncode == 2
    assert not (build.folder / "pad.o").exists()


def test_a_server_ends_when_it_is_idle_or_eqsel_changes(build):
    build.compile(arguments="plain.c", flags="", patience=0.1)
    wait_until(lambda: not build.servers() and not list(build.sockets.glob("0.*")))
    for name in ("eqsel", "rulesets"):
        shutil.copytree(ROOT / name, build.folder / name)  # found first, by `python -c`
    build.compile(arguments="plain.c", flags="")
    [server] = build.servers()
    with open(build.folder / "eqsel/cli/cc.py", "a") as file:
        file.write("say('edited')\n")
    assert "edited" in build.compile(arguments="plain.c", flags="")
    wait_until(lambda: server not in build.servers())


def test_the_client_imports_next_to_nothing(build):
    build.compile(arguments="plain.c", flags="")
    command = [sys.executable, "-X", "importtime", "-S", "-c", WITH_PATIENCE, "1", "cc", "clang-22"]
    env = {"XDG_RUNTIME_DIR": build.runtime, "EQSEL_NO_SERVER": "", "PYTHONPATH": ROOT}
    said = run(*command, "-O2", "-c", "plain.c", cwd=build.folder, env=env, check=0).err
    imported = {line.split()[-1] for line in said.splitlines()}
    assert "eqsel.build.client" in imported
    assert not imported & {"click", "collections", "enum", "re", "subprocess", "typing"}


def test_each_command_keeps_its_folder_environment_and_results(build):
    write_files(build.folder, {"near/pad.h": "#warning near\n", "far.c": "#include <pad.h>\n"})
    environment = {"CPATH": "near", "EQSEL_CACHE_DIR": "cache"}
    for arguments in ("broken.c", "-Wall -MD plain.c", "missing.c", "-O0 pad.c", "far.c"):
        theirs = run("clang-22", "-O2", "-c", *arguments.split(), cwd=build.folder, env=environment)
        files = read_files(build.folder)
        ours = build.start(arguments, flags="--no-cache", **environment)
        assert (ours.communicate()[1], ours.returncode) == (theirs.stderr, theirs.returncode)
        assert read_files(build.folder) == files
    first = build.folder
    for build.folder in (first, write_files(first / "other", SOURCES)):
        build.compile(flags="--report reports", **environment)
        assert list(build.folder.glob("cache/modules/*"))
        assert list(build.folder.glob("reports/*"))
    assert len(build.servers()) == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_an_abandoned_job_ends_its_server_and_leaves_no_object(build, number):
    write_files(build.folder, {"many.ll": "".join(improvable(f"f{n}", n + 5) for n in range(900))})
    command = build.start("many.ll")
    [server] = wait_until(build.servers)
    wait_until((build.folder / "many.o").exists)
    worker, *_ = wait_until(server.children)
    command.send_signal(number)
    command.communicate()
    wait_until(lambda: not build.servers() and not worker.is_running(), 30)
    assert command.returncode in (-number, 128 + number)
    assert not (build.folder / "many.o").exists()


@pytest.mark.parametrize("is_open", [False, True])
def test_no_server_when_unwanted_or_when_others_could_reach_it(build, is_open):
    if is_open:
        build.sockets.mkdir()
        build.sockets.chmod(0o755)
    assert "changed 1 of 1" in build.compile(EQSEL_NO_SERVER="" if is_open else "1")
    assert not build.servers()
    assert not list(build.runtime.glob("*/*"))


def test_a_server_gives_ccache_the_same_identity(build):
    env = {"XDG_RUNTIME_DIR": build.runtime, "EQSEL_FLAGS": "--instrument"}
    told = {
        eqsel("cc", "--identify", "clang-22", env=env | {"EQSEL_NO_SERVER": alone}).out
        for alone in ("", "1")
    }
    assert [len(each) for each in told] == [33]
    assert build.servers()
