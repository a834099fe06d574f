"""The eqsel command, with an optimizer that does what a module's first function is named after."""

import os
import sys
import time
import types
from pathlib import Path

from eqsel.backend.worker import isolated
from eqsel.cli import main
from eqsel.rewrite.results import FunctionResult, ModuleResult

seen = []


def abort():
    print("LLVM ERROR: cannot select", file=sys.stderr)
    os.abort()


def spin():
    while True:
        pass


def hoard():
    held = b"x" * (300 << 20)
    time.sleep(len(held))


def in_child(fault):
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        fault()


def announce():
    """Say which processes are at work, and keep working."""
    if child := os.fork():
        Path("pids.tmp").write_text(f"{os.getpid()} {child}")
        os.rename("pids.tmp", "pids")
    time.sleep(1000)


FAULTS = {
    "abort": abort,
    "exit": lambda: os._exit(0),
    "raise": lambda: {}["key"],
    "spin": spin,
    "sleep": lambda: time.sleep(1000),
    "hoard": hoard,
    "child_spins": lambda: in_child(spin),
    "child_hoards": lambda: in_child(hoard),
    "announce": announce,
    "back_end_announces": lambda: isolated(announce),
    "back_end_spins": lambda: isolated(spin),
    "fresh_only": lambda: len(seen) > 1 and abort(),
    "chatter": lambda: print("x" * 1_000_000),
}


def optimize_module(module, options, print_loops, store, failing):
    function = module.functions[0]
    seen.append(function.name)
    FAULTS.get(function.name, lambda: None)()
    if function.name == "corrupt":
        function.blocks[0].instructions.clear()
    changed = function.name == "corrupt"
    notes = [f"worker {os.getpid()}"]
    return ModuleResult([FunctionResult(function.name, "canonical", changed)], notes)


if __name__ == "__main__":
    # Workers are forked from this process, so they find the stand-in.
    sys.modules["eqsel.pipeline.driver"] = types.SimpleNamespace(optimize_module=optimize_module)
    main()
