"""The sample project's history: a day of ordinary commits, one of which is a scenario's culprit."""

import sys
from pathlib import Path

from memsheriff.sandbox.pipeline import Json
from memsheriff.sandbox.steps import Step
from memsheriff.sandbox.threads import Change, Edit, Scenario, step
from memsheriff.sandbox.world import PIPELINE, PROBE_PIPELINE, REPOSITORY, World
from memsheriff_probes.facts import Cause

COMMITS = 30
_QUIET_NIGHTS = 6  # that a series needs before a move in it counts
_SAMPLE = Path(__file__).parent / "sample"
_BASIC = step("basic", "Basic Correctness", "basic", "NVIDIA L4", optional=False)
_RELEASE = Step("release-wheels", "Release wheels", ("-c", "print('published')"), queue="cpu")


def _change(title: str, path: str, new: str, old: str | None = None) -> Change:
    return Change(title, (Edit(path, new, old),))


# Each of these would draw the blame from a bot that goes by titles, files or any change in memory.
_DECOYS = {
    5: _change(
        "[Core] Reserve more memory for the CUDA context", "miniserve/memory.py", "0.66 * GIB", "0.62 * GIB"
    ),
    12: _change(
        "[Doc] Explain CUDA graph capture and KV cache memory", "docs/memory.md", "Graphs take memory.\n"
    ),
    22: _change(
        "[Config] Reword the settings' docstring",
        "miniserve/config.py",
        "and the defaults",
        "and their defaults",
    ),
}
_TOPICS = ("sampling", "tokenizer", "metrics", "scheduler", "routing", "logging", "adapters")
_CHORES = (
    ("[Core] Add a timeout for {}", "miniserve/{}.py", "TIMEOUT_SECONDS = 30\n"),
    ("[Doc] Describe {}", "docs/{}.md", "How it works, in brief.\n"),
    ("[Misc] Bound retries in {}", "miniserve/{}.py", "MAX_RETRIES = 3\n"),
    ("[Doc] List the limits of {}", "docs/{}.md", "It has limits.\n"),
    ("[Misc] Name the logger of {}", "miniserve/{}.py", "LOGGER = __name__\n"),
)


def project_settings(scenario: Scenario) -> Json:
    """Its table in memsheriff.toml."""
    probe: Json = {"command": [sys.executable, "-S", "ci/plan.py", *scenario.plan]}
    if scenario.target:
        probe = {"target": scenario.target, "python": sys.executable, "sweep": scenario.sweep}
    if scenario.card:
        probe["card"] = scenario.card
    return {
        "pipeline": PIPELINE,
        "repository": REPOSITORY,
        "mode": "propose",
        "one_step": "vllm",
        "causes": [cause for cause in Cause if cause.ran_out_of_memory],  # the rest is only triaged
        "drift": {"min_history": _QUIET_NIGHTS},
        "probe": [{"step": "*", "pipeline": PROBE_PIPELINE, **probe}],
    }


def build_history(world: World, scenario: Scenario, position: int) -> str:
    """A green nightly, then commits whose builds have its steps behind gates. Returns the culprit."""
    sample = {
        str(file.relative_to(_SAMPLE)): file.read_text()
        for file in _SAMPLE.rglob("*")
        if file.suffix in (".py", ".md")
    }
    steps = _steps(scenario)
    world.pipeline.add_build(world.github.merge("Start miniserve", sample), steps)
    for _ in range(_QUIET_NIGHTS if scenario.stays_green else 1):
        world.pipeline.add_build(_land(world, _chore(0)), steps, run=scenario.nightly, source="schedule")
    shas = []
    for index in range(COMMITS):
        shas.append(
            _land(world, scenario.culprit if index == position else _DECOYS.get(index, _chore(index + 1)))
        )
        world.pipeline.add_build(shas[-1], steps)
    world.pipeline.wait()
    return shas[position]


def start_nightly(world: World, scenario: Scenario, others: tuple[Step, ...] = ()) -> Json:
    tip, steps = world.origin.git.resolve("main"), (*_steps(scenario), *others)
    return world.pipeline.add_build(tip, steps, run=(*scenario.nightly, *others), source="schedule")


def _steps(scenario: Scenario) -> tuple[Step, ...]:
    return (_BASIC, *scenario.nightly, _RELEASE)


def _chore(index: int) -> Change:
    title, path, new = _CHORES[index % len(_CHORES)]
    topic = _TOPICS[index % len(_TOPICS)]
    return _change(title.format(topic), path.format(topic), new)


def _land(world: World, change: Change) -> str:
    files: dict[str, str] = {}
    for edit in change.edits:
        text = files.get(edit.path) or world.origin.read(edit.path)
        files[edit.path] = text.replace(edit.old, edit.new) if edit.old else text + edit.new
    return world.github.merge(change.title, files, body=change.body)
