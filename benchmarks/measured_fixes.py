"""Lets `fix` cure real regressions of vLLM, with the simulated engine as its command.

Usage: python benchmarks/measured_fixes.py REPOSITORY PYTHON MODELS CULPRIT...

The cases are those of engine_regressions.toml. The red log is what the engine gives at the culprit, and the
baseline what it gives at the parent. The neighbours are left out, since they take most of the time.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from engine_starts import Case, checkout, config_of, regressions

REPOSITORY, PYTHON, MORE_MODELS, *CULPRITS = sys.argv[1:]
MEMSHERIFF = str(Path(sys.executable).with_name("memsheriff"))
MOST_RUNS = 16


def fix(case: Case, folder: Path) -> dict[str, list]:
    model, red, green = (folder / name for name in ("config.json", "red.log", "green.log"))
    model.write_text(json.dumps(config_of(case.shape, [Path(MORE_MODELS)])))
    probe = [
        *(
            MEMSHERIFF,
            "probe",
            "vllm-engine",
            f"--python={PYTHON}",
            f"--model={model}",
            f"--card={case.card}",
        ),
        *(f"--set={knob}={value}" for knob, value in case.all_knobs.items()),
    ]
    for log, commit in ((red, case.culprit), (green, f"{case.culprit}^")):
        with checkout(REPOSITORY, commit) as root:
            log.write_bytes(subprocess.run(probe, cwd=root, capture_output=True, check=False).stdout)
    options = {
        "repo": REPOSITORY,
        "commit": case.culprit,
        "culprit": case.culprit,
        "log": red,
        "baseline": green,
        "max-runs": MOST_RUNS,
    }
    command = [MEMSHERIFF, "fix", *(f"--{name}={value}" for name, value in options.items())]
    return json.loads(subprocess.check_output([*command, "--no-neighbours", "--json", "--", *probe]))


for case in regressions(CULPRITS):
    with tempfile.TemporaryDirectory() as folder:
        found = fix(case, Path(folder))
    print(f"{case.culprit}: {case.what} ({case.source})")
    for proposal in found["proposals"]:
        changed = [line for line in (proposal["patch"] or "").splitlines() if line.startswith(("+", "-"))]
        lines = len(changed) - 2 * len(proposal["files"])
        how = "measured" if proposal["is_measured"] else "unmeasured"
        print(f"    {proposal['strategy']}, {how}: {proposal['title']}")
        print(f"        {lines} lines in {proposal['files'][:3]}")
    print(*(f"    {note}" for note in found["notes"]), sep="\n", flush=True)
