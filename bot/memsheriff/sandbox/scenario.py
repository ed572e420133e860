"""The sample project's history: a day of ordinary commits, one of which widens the capture size."""

from dataclasses import dataclass
from pathlib import Path

from memsheriff.sandbox.pipeline import Json, Step
from memsheriff.sandbox.world import World

COMMITS = 30
_SAMPLE = Path(__file__).parent / "sample"


def _step(key: str, label: str, tests: str, card: str, *, optional: bool = True) -> Step:
    queue = card.split()[-1].lower()
    return Step(key, label, ("ci/run.py", f"tests/test_{tests}.py"), {"CARD": card}, queue, optional)


NIGHTLY = (
    _step("spec-decode-dflash", ":nvidia: Spec Decode DFlash", "dflash", "NVIDIA H200"),
    _step("spec-decode-ngram", ":nvidia: Spec Decode N-Gram + Suffix", "ngram", "NVIDIA H200"),
    _step("amd-spec-decode-dflash", "AMD: Spec Decode DFlash", "dflash", "AMD Instinct MI300X"),
    _step("amd-spec-decode-ngram", "AMD: Spec Decode N-Gram + Suffix", "ngram", "AMD Instinct MI300X"),
)
STEPS = (
    _step("basic", "Basic Correctness", "basic", "NVIDIA L4", optional=False),
    *NIGHTLY,
    Step("release-wheels", "Release wheels", ("-c", "print('published')"), queue="cpu"),
)


@dataclass(frozen=True)
class Edit:
    title: str
    path: str
    new: str
    old: str | None = None  # without it, `new` is added at the file's end


CULPRIT = Edit(
    "[Spec Decode] Size graph capture to the widest decode batch",
    "miniserve/config.py",
    old="        return DEFAULT_CAPTURE_SIZE\n",
    new="        widest_batch = self.max_num_seqs * (1 + self.num_spec_tokens)\n"
    "        return max(DEFAULT_CAPTURE_SIZE, widest_batch)\n",
)
# Each of these would draw the blame from a bot that goes by titles, files or any change in memory.
_DECOYS = {
    5: Edit(
        "[Core] Reserve more memory for the CUDA context", "miniserve/memory.py", "0.66 * GIB", "0.62 * GIB"
    ),
    12: Edit(
        "[Doc] Explain CUDA graph capture and KV cache memory", "docs/memory.md", "Graphs take memory.\n"
    ),
    22: Edit(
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


def build_history(world: World, position: int) -> str:
    """A green nightly, then commits whose builds have its steps behind gates. Returns the culprit."""
    sample = {
        str(file.relative_to(_SAMPLE)): file.read_text()
        for file in _SAMPLE.rglob("*")
        if file.suffix in (".py", ".md")
    }
    world.pipeline.add_build(world.github.merge("Start miniserve", sample), STEPS)
    world.pipeline.add_build(_land(world, _chore(0)), STEPS, run=NIGHTLY, source="schedule")
    shas = []
    for index in range(COMMITS):
        shas.append(_land(world, CULPRIT if index == position else _DECOYS.get(index, _chore(index + 1))))
        world.pipeline.add_build(shas[-1], STEPS)
    world.pipeline.wait()
    return shas[position]


def start_nightly(world: World) -> Json:
    return world.pipeline.add_build(world.origin.git.resolve("main"), STEPS, run=NIGHTLY, source="schedule")


def _chore(index: int) -> Edit:
    title, path, new = _CHORES[index % len(_CHORES)]
    topic = _TOPICS[index % len(_TOPICS)]
    return Edit(title.format(topic), path.format(topic), new)


def _land(world: World, edit: Edit) -> str:
    text = world.origin.read(edit.path)
    return world.github.merge(
        edit.title, {edit.path: text.replace(edit.old, edit.new) if edit.old else text + edit.new}
    )
