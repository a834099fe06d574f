"""The log in which eqsel's launchers tell `eqsel tune` what a build asked of them."""

import marshal
import os

TUNE_LOG = "EQSEL_TUNE_LOG"


class Call:
    """Each compile of a build imports this, so it is no NamedTuple: `typing` is slow."""

    def __init__(self, folder: str, flags: str, outputs: list[str], optimizes: bool) -> None:
        self.folder, self.outputs = folder, outputs
        self.flags = flags  # EQSEL_FLAGS, as they arrived
        self.optimizes = optimizes  # whether it compiles a source file at -O1 or higher


def log_call(outputs: list[str], optimizes: bool) -> None:
    if TUNE_LOG not in os.environ:
        return
    flags, outputs = os.environ.get("EQSEL_FLAGS", ""), list(map(os.path.abspath, outputs))
    # A file each, for builds in parallel.
    with open(os.path.join(os.environ[TUNE_LOG], os.urandom(8).hex()), "wb") as file:
        marshal.dump((os.getcwd(), flags, outputs, optimizes), file)


def read_calls(folder: str) -> list[Call]:
    calls = []
    for name in sorted(os.listdir(folder)):
        with open(os.path.join(folder, name), "rb") as file:
            calls.append(Call(*marshal.load(file)))
    return calls
