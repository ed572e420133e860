"""Makes the steps of a build of vLLM's main branch from that commit's own `.buildkite/` files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import yaml

from memsheriff.edges.git.repository import Repository
from memsheriff.sandbox.steps import Step

# On main each command embeds a tracing bundle. This brings a nightly's 330 jobs to 2.5 MB.
_BUNDLE = "#" * 6700
_BOOTSTRAP = Step("bootstrap", ":pipeline: Bootstrap", ("bootstrap",), queue="cpu")


@dataclass(frozen=True)
class Declared:
    step: Step
    sources: tuple[str, ...]  # the paths that select it; `!` excludes one, and none means any
    is_nightly_only: bool
    always_runs: bool

    def is_selected(self, changed: Sequence[str], runs_all: bool) -> bool:
        if self.always_runs or self.is_nightly_only:
            return self.always_runs
        excluded = [path[1:] for path in self.sources if path.startswith("!")]
        return runs_all or not self.sources or _touches(changed, self.sources, excluded)


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    selected: tuple[Step, ...]  # those that start by themselves


def plan_of(git: Repository, commit: str, *, is_nightly: bool = False) -> Plan:
    changed = git.changed_files(commit)
    if changes_only_docs(changed) and not is_nightly:
        return Plan((_BOOTSTRAP,), (_BOOTSTRAP,))
    config = _read(git, git.text("rev-parse", f"{commit}:.buildkite/ci_config.yaml"))
    runs_all = _touches(changed, config["run_all_patterns"], config["run_all_exclude_patterns"])
    declared = list(_declared(git, commit, config["job_dirs"]))
    selected = [one.step for one in declared if is_nightly or one.is_selected(changed, runs_all)]
    return Plan((_BOOTSTRAP, *(one.step for one in declared)), (_BOOTSTRAP, *selected))


def changes_only_docs(changed: Sequence[str]) -> bool:
    return all(path.startswith(("docs/", "mkdocs.")) or path.endswith(".md") for path in changed)


def uses_a_gpu(step: Step) -> bool:
    return "cpu" not in step.queue


def _touches(changed: Sequence[str], prefixes: Sequence[str], excluded: Sequence[str]) -> bool:
    return any(path.startswith(tuple(prefixes)) and not path.startswith(tuple(excluded)) for path in changed)


@cache
def _read(git: Repository, blob: str) -> dict:
    return yaml.safe_load(git.text("cat-file", "blob", blob))


def _declared(git: Repository, commit: str, folders: Sequence[str]) -> Iterator[Declared]:
    """The AMD mirrors come last, after the steps that build their image."""
    listed = (line.split() for f in folders for line in git.text("ls-tree", "-r", commit, f).splitlines())
    groups = [_read(git, blob) for _, _, blob, path in listed if path.endswith(".yaml")]
    entries = [
        {"key": _key_from(entry["label"]), "depends_on": group.get("depends_on")} | entry
        for group in groups
        for entry in group["steps"]
    ]
    mirrors = [_mirror(entry) for entry in entries if "mirror" in entry]
    return map(_declare, entries + mirrors)


def _key_from(label: str) -> str:
    return re.sub(r"[ ,+:./]", "-", re.sub(r"[()%]", "", label.lower()))


def _mirror(entry: dict) -> dict:
    own = entry["mirror"]["amd"]
    return entry | {"key": f"amd-{entry['key']}", "label": f"AMD: {entry['label']} ({own['device']})"} | own


def _declare(entry: dict) -> Declared:
    key, needs = entry["key"], entry["depends_on"] or ()
    is_image, is_optional = "image-build" in key, bool(entry.get("optional"))
    step = Step(
        key,
        entry["label"],
        (key,),
        queue="cpu" if is_image else entry.get("device", f"gpu_{entry.get('num_devices', 1)}_queue"),
        soft_fail=bool(entry.get("soft_fail")),
        parallelism=entry.get("parallelism"),
        depends_on=(needs,) if isinstance(needs, str) else tuple(needs),
        command="\n".join([*entry.get("commands", ()), _BUNDLE]),
    )
    always_runs = bool(entry.get("autorun_on_main")) or (is_image and not is_optional)
    return Declared(step, tuple(entry.get("source_file_dependencies") or ()), is_optional, always_runs)
