"""`eqsel cc`: add the plugin's flags to a compiler's command, and become that compiler.

Every file of a build pays for each import here, so the usual compile needs no Python code that
start-up has not loaded already. Working out the flags is slower, so they are remembered.
"""

import os
import sys

from eqsel.build.commands import CONFIGURE_PROBES, Command, become, fail, pass_over
from eqsel.build.setups import Setup, recalled, stamp
from eqsel.build.tuning.calls import log_call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def launch_if_remembered(words: list[str]) -> None:
    """`words` follow `eqsel cc`."""
    identifies = words[:1] == ["--identify"]
    if not (words := words[identifies:]) or words[0].startswith("-"):
        return
    command = Command(words)
    if setup := recalled(command.compiler):
        identify(setup) if identifies else launch(command, setup)


def identify(setup: Setup) -> "NoReturn":
    print(setup.identity or os.urandom(16).hex())
    sys.exit(0)


def launch(command: Command, setup: Setup) -> "NoReturn":
    log_call(command.outputs, command.optimizes)
    if not command.makes_code:
        become(command.words)
    _refuse_harm(command, setup)
    tracks_lines = command.has("-fsave-optimization-record", "-foptimization-record")
    flags, obstacle = setup.for_compiler(not tracks_lines), ""
    if setup.obstacle and (command.optimizes or (setup.is_strict and command.compiles)):
        obstacle = setup.obstacle
    elif command.may_link and (setup.obstacle or setup.link_flags):
        from eqsel.build.compilers import flags_for_link

        link_flags, obstacle = flags_for_link(command, setup)
        flags += link_flags
        if setup.instruments:
            from eqsel.build.uninstrumented import flags_naming_uninstrumented

            flags += flags_naming_uninstrumented(command)
    if obstacle and not _is_configure_probe(command):
        pass_over(obstacle, setup.severity, setup.is_strict)
    if flags and not setup.identity:
        os.environ["CCACHE_DISABLE"] = "1"  # for a ccache that stands behind eqsel
    become(command.with_flags(flags))


def _refuse_harm(command: Command, setup: Setup) -> None:
    inputs = [*setup.inputs, *(("a source file", source) for source in command.sources)]
    for output in command.outputs:
        found = stamp(output)
        if kinds := [kind for kind, path in inputs if found and stamp(path) == found]:
            cause = "this run reads it, so cannot also write it"
            fail(f"{output}: the compiler would overwrite {kinds[0]}: {cause}")
    if command.optimizes and not command.may_link and (ccache := _calling_ccache()):
        import subprocess

        asked = subprocess.run([ccache, "--get-config", "compiler_check"], capture_output=True)
        # What a failed command makes is never stored, so no later build can be served it.
        if b" --identify " not in asked.stdout:
            fail(
                "ccache cannot see EQSEL_FLAGS or the profile, and would serve one build's objects"
                " to another; set CCACHE_COMPILERCHECK='eqsel-cc --identify %compiler%'"
            )


def _calling_ccache() -> str:
    """There may be scripts between it and eqsel."""
    process = os.getppid()
    try:
        while process > 1:
            program = os.path.realpath(f"/proc/{process}/exe")
            if os.path.basename(program).startswith("ccache"):
                return program
            with open(f"/proc/{process}/stat", "rb") as file:
                process = int(file.read().rpartition(b")")[2].split()[1])
    except OSError:
        pass
    return ""


def _is_configure_probe(command: Command) -> bool:
    import re

    return any(re.search(CONFIGURE_PROBES, word) for word in command.arguments if word[:1] != "-")
