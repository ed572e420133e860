"""Ranks real vLLM regressions with `memsheriff suspects`, beside plain BM25.

python benchmarks/rank_suspects.py VLLM_CLONE [MORE_CASES.json ...]
"""

import argparse
import json
import math
import re
import resource
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path


def excerpt(case):
    """All that a thread gives: the error, and pytest's line for the test."""
    lines = case["error"].splitlines()
    if case["test"]:
        lines.append(f"FAILED {case['test']}" + (f" - {lines[-1]}" if lines else ""))
    return "\n".join(lines) + "\n"


def ours(clone, case):
    command = [sys.executable, "-m", "memsheriff", "suspects", "--json", "--repo", clone, "--log", "-"]
    command += ["--good", case["good"], "--bad", case["bad"], "--job", case["job"] or ""]
    output = subprocess.run(
        command, input=excerpt(case), stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    return {suspect["sha"]: suspect["weight"] for suspect in json.loads(output)["suspects"]}


def bm25(clone, case, shas, k1=1.2, b=0.75):
    """The job, test and error against each commit's subject and diff."""

    def terms(text):
        return Counter(re.findall(r"[a-z0-9]+", text.lower()))

    def shown(sha):
        # Where the clone lacks a blob, git stops there, and what it has printed will do.
        command = ["git", "-C", clone, "show", "--format=%s", "-U0", sha]
        return subprocess.run(command, capture_output=True, check=False).stdout.decode(errors="replace")

    documents = {sha: terms(shown(sha)) for sha in sorted(shas)}
    mean = statistics.mean(document.total() for document in documents.values())
    scores = dict.fromkeys(documents, 0.0)
    for term in terms(f"{case['job'] or ''} {case['test'] or ''} {case['error']}"):
        holders = {sha: document for sha, document in documents.items() if term in document}
        rarity = math.log(1 + (len(documents) - len(holders) + 0.5) / (len(holders) + 0.5))
        for sha, document in holders.items():
            damping = k1 * (1 - b + b * document.total() / mean)
            scores[sha] += rarity * document[term] * (k1 + 1) / (document[term] + damping)
    return sorted(scores, key=lambda sha: -scores[sha])


def cpu_seconds():
    """Of finished child processes, git included."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(clone, case):
    started = cpu_seconds()
    weights = ours(clone, case)
    seconds = cpu_seconds() - started
    culprit = case["culprit"]
    row = {
        "ours": list(weights).index(culprit) + 1,
        "bm25": bm25(clone, case, weights).index(culprit) + 1,
        "bits": -math.log2(weights[culprit]),
        "top three's weight": sum(list(weights.values())[:3]),
        "seconds": seconds,
        "has_error": bool(case["error"]),
        "is_memory": bool(re.search("OOM|memory|cache blocks", case["error"] + case.get("kind", ""))),
    }
    print(f"{case['set']:9} ours {row['ours']:2}  BM25 {row['bm25']:2}  {case['thread']}", file=sys.stderr)
    return row


def summary(name, rows):
    hits = [sum(row[ranker] <= top for row in rows) for top in (1, 3) for ranker in ("ours", "bm25")]
    claimed, bits = (statistics.mean(row[key] for row in rows) for key in ("top three's weight", "bits"))
    slowest = max(row["seconds"] for row in rows)
    cells = (name, len(rows), *hits, f"{claimed:.0%}", f"{bits:.1f}", f"{slowest:.1f} s")
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", help="a clone of vLLM, bare or not")
    parser.add_argument("more", nargs="*", type=Path, help="further files of cases")
    parser.add_argument("--skip", help="leave out this set, such as held-out while tuning")
    options = parser.parse_args()
    sets = {}
    for file in (Path(__file__).with_name("suspect_cases.json"), *options.more):
        for case in json.loads(file.read_text()):
            if case.setdefault("set", file.stem) != options.skip:
                sets.setdefault(case["set"], []).append(measure(options.clone, case))
    print("| Set | Cases | First | BM25 | Top three | BM25 | Weight on top three | Bits | Most CPU |")
    print("|---" * 9 + "|")
    sets["all"] = everything = [row for rows in sets.values() for row in rows]
    sets["all with an error"] = [row for row in everything if row["has_error"]]
    sets["all without"] = [row for row in everything if not row["has_error"]]
    sets["all short of memory"] = [row for row in everything if row["is_memory"]]
    for name, rows in sets.items():
        if rows:
            print(summary(name, rows))


if __name__ == "__main__":
    main()
