"""Runs `fix` on memory fixes that vLLM's maintainers merged, and compares it with what they did.

    python benchmarks/fixes.py VLLM_REPO             the cases in fix_cases.toml
    python benchmarks/fixes.py VLLM_REPO --held-out  those in fix_cases_held_out.toml
    python benchmarks/fixes.py VLLM_REPO --sample N  N tests that nobody chose, each given a made-up shortfall

A hit is a first proposal that patches the maintainers' file and one of their settings.
"""

import argparse
import ast
import random
import re
import subprocess
import tempfile
import time
import tomllib
from collections import Counter
from pathlib import Path

import yaml

from memsheriff.edges.git.repository import Repository
from memsheriff.patches.fix import propose_fixes
from memsheriff_probes.logs import read_log

SHORTFALL = (
    "ValueError: To serve at least one request with the model's max seq len ({length}), (4.0 GiB KV cache "
    "is needed, which is larger than the available KV cache memory (3.0 GiB)."
)
STARTS_AN_ENGINE = re.compile(r"\b(?:LLM|vllm_runner|VllmRunner|RemoteOpenAIServer)\(")


def log_of(case):
    if "command" in case:
        return f"+++ :test_tube: Command (1/1): {case['command']}\n{case['error']}\n"
    summary = "RuntimeError: Engine core initialization failed. See root cause above."
    return (
        f"===== test session starts =====\n{case['test']} \n{case['error']}\nFAILED\n"
        f"===== short test summary info =====\nFAILED {case['test']} - {summary}\n"
    )


def propose(repository, commit, case):
    red = read_log([log_of(case).encode()])
    culprit = repository.resolve(case["culprit"]) if "culprit" in case else None
    fixes = propose_fixes(repository, commit, red, red.failures[0], culprit=culprit)
    for proposal in fixes.proposals:
        if proposal.patch and proposal.strategy != "revert":
            check(repository, commit, proposal)
    return fixes


def check(repository, commit, proposal):
    """The patch applies, and what it leaves compiles or loads."""
    with tempfile.TemporaryDirectory() as folder:
        for path in proposal.files:
            (Path(folder) / path).parent.mkdir(parents=True, exist_ok=True)
            (Path(folder) / path).write_bytes(repository.run("show", f"{commit}:{path}")[1])
        for arguments in (["--check"], []):
            subprocess.run(
                ["git", "apply", *arguments], input=proposal.patch.encode(), cwd=folder, check=True
            )
        for path in proposal.files:
            text = (Path(folder) / path).read_text()
            compile(text, path, "exec") if path.endswith(".py") else yaml.safe_load(text)


def merged_cases(repository, name, verbose):
    cases, hits = tomllib.loads(Path(__file__).with_name(name).read_text())["case"], Counter()
    for case in cases:
        began = time.process_time()
        fixes = propose(repository, repository.resolve(case.get("at") or case["fix"] + "^"), case)
        theirs = set(repository.changed_files(case["fix"]))
        ranks = [
            rank
            for rank, proposal in enumerate(fixes.proposals, 1)
            if theirs & set(proposal.files) and any(knob.name in case["settings"] for knob in proposal.knobs)
        ]
        hits.update({"first": ranks[:1] == [1], "at any rank": bool(ranks)})
        first = fixes.proposals[0].title if fixes.proposals else " ".join(fixes.notes)
        if fixes.proposals:
            first = f"{', '.join(fixes.proposals[0].files[:2]) or 'In words'}: {first}"
        rank = f"rank {ranks[0]}" if ranks else "miss"
        print(f"#{case['number']}  {rank:6}  {time.process_time() - began:4.1f} s CPU  {first[:160]}")
        for proposal in fixes.proposals if verbose else ():
            print(proposal.reason, *proposal.arithmetic, proposal.patch or "", sep="\n")
    print(", ".join(f"{name}: {number} of {len(cases)}" for name, number in hits.items()))


def sample(repository, commit, size, seed, verbose):
    """Tests whose file starts an engine. Some of them start none themselves, and cannot be fixed."""
    found = repository.text("grep", "-lE", STARTS_AN_ENGINE.pattern.replace("?:", ""), commit, "--", "tests")
    paths = [line.partition(":")[2] for line in found.splitlines() if re.search(r"/test_\w+\.py$", line)]
    chance, outcomes = random.Random(seed), Counter()
    for path in chance.sample(paths, size):
        text = repository.text("show", f"{commit}:{path}")
        names = [n.name for n in ast.parse(text).body if getattr(n, "name", "").startswith("test_")]
        if not names:
            continue
        test = f"{path}::{chance.choice(names)}"
        fixes = propose(repository, commit, {"test": test, "error": SHORTFALL.format(length=32768)})
        # The log has to agree with the test, so a length that the test sets is put into a second one.
        if own := re.search(r"sets it to (\d+) and the log", " ".join(p.reason for p in fixes.proposals)):
            fixes = propose(repository, commit, {"test": test, "error": SHORTFALL.format(length=own[1])})
        first = fixes.proposals[0] if fixes.proposals else None
        if first and first.patch:
            outcome = f"a patch to {first.knobs[0].name}"
        else:
            why = first.reason.partition("no patch, since ")[2] if first else fixes.notes[0]
            outcome = re.sub(r"`[^`]*`|\d+", "…", why)
        outcomes[outcome] += 1
        if verbose:
            changed = re.findall(r"(?m)^(?:[-+] .*|[-+]\w.*|\+\+\+.*)", first.patch or "") if first else []
            print(test, outcome, *changed, sep="\n    ")
    for outcome, number in outcomes.most_common():
        print(f"{number:4} of {outcomes.total()}  {outcome}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--sample", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--commit", default="b745d08de1")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    vllm = Repository.open(options.repository)
    if options.sample:
        sample(vllm, vllm.resolve(options.commit), options.sample, options.seed, options.verbose)
    else:
        merged_cases(
            vllm, "fix_cases_held_out.toml" if options.held_out else "fix_cases.toml", options.verbose
        )
