"""Convert regions with random timings, so that any form may be written, not only the best."""

from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pytest
from profiles import random_profile

from eqsel.backend.timer import Cycles
from eqsel.options import Options
from eqsel.pipeline import passes
from eqsel.pipeline.run import Run
from eqsel.rewrite.regions.timing import Timer
from eqsel.verify.edits.proof import Proof


def convert_at_random(module, seed, profiled=None, **options):
    """Edits the module's first function. The profile is of `profiled`, unless that is False.

    Returns the run, and the verdict on each form that was to be written.
    """
    random, true_time, true_proof, verdicts = Random(seed), Timer.time, Proof.replace_region, []

    def time(*arguments):
        cycles = 1000 * random.random() ** 2
        return true_time(*arguments)._replace(turn=Cycles(cycles, lost=cycles))

    def prove(*arguments, **keywords):
        verdict = true_proof(*arguments, **keywords)
        verdicts.append(verdict)
        return verdict

    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Timer, "time", time)
        patch.setattr(Proof, "replace_region", prove)
        if profiled is not False:
            options["profile"] = f"{folder}/p"
            Path(options["profile"]).write_text(random_profile(profiled or module, random))
        run = Run(module, Options(**{"cpu": "znver3", "backend_check": False} | options))
        passes.attach_profile(run)
        passes.convert_regions(run)
    return run, verdicts
