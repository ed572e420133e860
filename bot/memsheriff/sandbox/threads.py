"""Five incidents from vLLM's pull requests, by number, retold on the sample project."""

from dataclasses import dataclass

from memsheriff.sandbox.steps import Step


@dataclass(frozen=True)
class Edit:
    path: str
    new: str
    old: str | None = None  # without it, `new` is added at the file's end


@dataclass(frozen=True)
class Change:
    title: str
    edits: tuple[Edit, ...]
    body: str = ""


@dataclass(frozen=True)
class Scenario:
    story: str
    nightly: tuple[Step, ...]
    culprit: Change
    target: str | None = None  # its probe, which needs torch
    sweep: tuple[str, ...] = ()
    card: str | None = None  # for the probe, where the job's log shows none
    plan: tuple[str, ...] = ()  # or else the arguments of the sample's own
    stays_green: bool = False


def step(key: str, label: str, tests: str, card: str, *, optional: bool = True) -> Step:
    queue = card.split()[-1].lower()
    return Step(key, label, ("ci/run.py", f"tests/test_{tests}.py"), {"CARD": card}, queue, optional)


_CAPTURE_SIZE = Scenario(
    "A default capture size grows, and takes the KV cache's memory",
    (
        step("spec-decode-dflash", ":nvidia: Spec Decode DFlash", "dflash", "NVIDIA H200"),
        step("spec-decode-ngram", ":nvidia: Spec Decode N-Gram + Suffix", "ngram", "NVIDIA H200"),
        step("amd-spec-decode-dflash", "AMD: Spec Decode DFlash", "dflash", "AMD Instinct MI300X"),
        step("amd-spec-decode-ngram", "AMD: Spec Decode N-Gram + Suffix", "ngram", "AMD Instinct MI300X"),
    ),
    Change(
        "[Spec Decode] Size graph capture to the widest decode batch",
        (
            Edit(
                "miniserve/config.py",
                old="        return DEFAULT_CAPTURE_SIZE\n",
                new="        widest_batch = self.max_num_seqs * (1 + self.num_spec_tokens)\n"
                "        return widest_batch\n",
            ),
        ),
    ),
    plan=("sample/chat-60b", "max_model_len=32768", "max_num_seqs=128", "num_spec_tokens=16"),
)
_CACHE_GROUPS = Scenario(
    "A real bug fix makes a hybrid model need more KV cache",
    (step("hybrid-models", "Hybrid Models", "hybrid", "NVIDIA L4"),),
    Change(
        "[Bugfix] Count every KV cache group in what a request needs",
        (
            Edit(
                "miniserve/memory.py",
                old="* model.kv_per_token,",
                new="* model.kv_per_token * model.kv_groups,",
            ),
        ),
        "An engine with several groups started, and then hung on a long request. Fixes #7.",
    ),
    plan=("sample/hybrid-8b", "max_model_len=16384"),
)
_WORKSPACE = Scenario(
    "A long context's workspace runs out of memory, and halving it trips an assertion",
    (step("long-context", "Long Context", "latent", "NVIDIA B200"),),
    Change(
        "[Attention] Give every sequence a page of the prefill workspace",
        (
            Edit("miniserve/latent.py", old="= 64 * 1024", new="= 128 * 1024"),
            Edit(
                "miniserve/latent.py",
                old="    return min(",
                new="    assert max_num_seqs * block_size <= MAX_WORKSPACE_TOKENS\n    return min(",
            ),
        ),
    ),
    target="miniserve/latent.py:serve_long_prompt",
)
_PADDING = Scenario(
    "A TPU's input buffers lose their padding, which is an improvement",
    (step("tpu", "TPU Start-up", "ragged", "TPU v6e"),),
    Change(
        "[TPU] Stop padding the ragged kernel's inputs",
        (
            Edit(
                "miniserve/ragged.py",
                old="-(-max_num_tokens // QUERIES_PER_BLOCK) * QUERIES_PER_BLOCK",
                new="max_num_tokens",
            ),
        ),
    ),
    target="miniserve/ragged.py:input_buffers",
    sweep=("max_num_tokens",),
    card="TPU-v6e:31.25GiB",
    stays_green=True,
)
_WRONG_DIMENSION = Scenario(
    "A ROCm buffer is sized by tokens instead of sequences",
    (step("amd-paged-attention", "AMD: Paged Attention", "paged", "AMD Instinct MI300X"),),
    Change(
        "[ROCm] Let paged attention take mixed batches",
        (
            Edit("miniserve/paged.py", old="in partitions.", new="in partitions, in any kind of batch."),
            Edit("miniserve/paged.py", old="rows = block_table.shape[0]", new="rows = query.shape[0]"),
            Edit("miniserve/paged.py", "\n\ndef takes_mixed_batches() -> bool:\n    return True\n"),
            Edit("docs/rocm.md", "Prompts and decodes may share a batch.\n"),
        ),
    ),
    target="miniserve/paged.py:mixed_batch",
    sweep=("num_tokens", "num_seqs"),
)

SCENARIOS = {
    "54352": _CAPTURE_SIZE,
    "37584": _CACHE_GROUPS,
    "25290": _WORKSPACE,
    "14467": _PADDING,
    "17438": _WRONG_DIMENSION,
}
