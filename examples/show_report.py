"""Print each function's gain from a file written by `eqsel opt --report`."""

import json
import sys
from pathlib import Path

report = json.loads(Path(sys.argv[1]).read_text())
for file in report["files"]:
    for function in file["functions"]:
        if not function["changed"]:
            continue
        gain = f"{function['machine_before']} -> {function['machine_after']} instructions"
        for site in function["sites"]:
            gain = f"branch removed, {site['branch_cost']} -> {site['select_cost']} cycles"
        print(f"\n{function['name']} on {function['cpu']}: {gain}")
        for rewrite in function["rewrites"]:
            print(f"  was {rewrite['before']}\n  now {rewrite['after']}")
