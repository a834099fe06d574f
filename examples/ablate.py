"""Leave out each rule set in turn, sweep the mispredict penalty, and plot both.

python examples/ablate.py ablation.png      # needs matplotlib
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt

import eqsel

CPU, SOURCE = "znver4", Path(__file__).with_name("choices.ll")
SETS = ["algebra", "compares", "logic", "min-max", "selects"]
PENALTIES, RATES = range(4, 33, 7), (0.2, 0.5)


def instructions(*rules: str) -> int:
    module = eqsel.optimize(SOURCE, cpu=CPU, rules=rules).module
    return sum(size.instructions or 0 for size in eqsel.measure(module, cpu=CPU).values())


def branches_removed(penalty: int) -> list[int]:
    """At each rate."""
    with TemporaryDirectory() as folder:
        model = Path(folder, "model.toml")
        model.write_text(f'version = 1\nextends = "{CPU}"\nmispredict-penalty = {penalty}\n')
        settings = {"cpu": model, "rules": "branches,memory"}
        runs = [eqsel.optimize(SOURCE, mispredict_rate=rate, **settings) for rate in RATES]
    return [
        sum(
            s["choice"] == "select"
            for function in run.report["functions"]
            for s in function["sites"]
        )
        for run in runs
    ]


# The search stands in for many rules, so it is left out of every run.
whole = instructions("-search")
losses = [instructions("-search", f"-{name}") - whole for name in SETS]
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
left.barh(SETS, losses)
left.set(title="Without one rule set", xlabel=f"more instructions on {CPU}")
left.invert_yaxis()
print("instructions lost:", dict(zip(SETS, losses, strict=True)))
for rate, *removed in zip(RATES, *map(branches_removed, PENALTIES), strict=True):
    right.plot(PENALTIES, removed, marker="o", label=f"{rate:.0%} mispredicted")
    print(f"branches removed at {rate}:", removed)
right.set(title="Branches made selects", xlabel="mispredict penalty, in cycles")
right.yaxis.get_major_locator().set_params(integer=True)
right.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "ablation.png", dpi=100)
