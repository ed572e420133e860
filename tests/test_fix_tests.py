"""Fitting a test. Unless a story says otherwise, 4,096 of its 8,192 tokens fit, so it should get 2,048."""

import ast
import os
import tomllib
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fixing import arguments, changed, commit, fix, patched
from logs import BROKEN, BUSY, GREEN, OOM, TEST, engine, error, fails, info, kv_short, pytest_log
from memsheriff.patches.source import python as py
from memsheriff.patches.source.edits import appended, spliced

FILE = "tests/test_engine.py"
PLAIN = 'def test_serves():\n    LLM(model="org/model")\n'
MAMBA = "ValueError: max_num_seqs (384) exceeds available Mamba cache blocks (336)."


def best(cli, origin, source, case="", output=None, **others):
    commit(origin, {FILE: source, **others})
    return fix(cli, origin, pytest_log(fails(output or kv_short(), TEST + case)))["proposals"][0]


PYTHON = {
    "a keyword is added": (PLAIN, ['    LLM(model="org/model", max_model_len=2048)']),
    "a keyword is lowered": (
        "def test_other():\n    LLM(max_model_len=8192)\ndef test_serves():\n    LLM(max_model_len = 8 * 1024)  # why\n",
        ["    LLM(max_model_len = 2048)  # why"],
    ),
    "one argument a line": (
        'def test_serves():\n    LLM(\n        "m",\n        seed=0,  # fixed\n    )\n',
        ["        max_model_len=2048,"],
    ),
    "a line that is full, as black would wrap it": (
        f"from a import (\n    b,\n)\ndef test_serves():\n    with LLM('{'m' * 53}', seed=0) as e: ...\n",
        [
            "    with LLM(",
            f"        '{'m' * 53}',",
            "        seed=0,",
            "        max_model_len=2048,",
            "    ) as e: ...",
        ],
    ),
    "no trailing comma": (
        'def test_serves():\n    LLM(\n        "m"  # small\n    )\n',
        ['        "m",  # small', "        max_model_len=2048"],
    ),
    "a dictionary": (
        "def test_serves():\n    options = {'max_model_len': 8192}\n    LLM('m', **options)\n",
        ["    options = {'max_model_len': 2048}"],
    ),
    "an entry set later": (
        'def test_serves():\n    options = dict(seed=1)\n    options["max_model_len"] = 8192\n    LLM("m", **options)\n',
        ['    options["max_model_len"] = 2048'],
    ),
    "a settings object": (
        'def test_serves():\n    AsyncLLM.from_engine_args(EngineArgs(model="m"))\n',
        ['    AsyncLLM.from_engine_args(EngineArgs(model="m", max_model_len=2048))'],
    ),
    "a constant": (
        'LENGTH = 8192\ndef test_serves():\n    serve(["--max-model-len", str(LENGTH)])\n',
        ["LENGTH = 2048"],
    ),
    "a list": (
        'def test_serves():\n    run(["git", "--version"])\n    RemoteServer("m", ["--dtype", "half"])\n',
        ['    RemoteServer("m", ["--dtype", "half", "--max-model-len", "2048"])'],
    ),
    "a list with equals signs": (
        'def test_serves():\n    Popen(["app", "serve", "--load_format=dummy"])\n',
        ['    Popen(["app", "serve", "--load_format=dummy", "--max_model_len=2048"])'],
    ),
    "a string": (
        'def test_serves():\n    run(f"app serve {MODEL} --max-model-len 8K --port 1".split())\n',
        ['    run(f"app serve {MODEL} --max-model-len 2048 --port 1".split())'],
    ),
    "a string without it": (
        'def test_serves():\n    run(shlex.split("app serve m --enforce-eager"))\n',
        ['    run(shlex.split("app serve m --enforce-eager --max-model-len 2048"))'],
    ),
    "another engine's name for it": (
        'def test_serves():\n    launch("m", other_args=["--context-length", 8192])\n',
        ['    launch("m", other_args=["--context-length", 2048])'],
    ),
    "a fixture": (
        "@pytest.fixture\ndef files():\n    return AssetServer()\n@pytest.fixture\ndef llm():\n    yield LLM('m')\n"
        "@pytest.fixture\ndef client(llm): ...\ndef test_serves(client, files): ...\n",
        ["    yield LLM('m', max_model_len=2048)"],
    ),
    "a helper's default stays": (
        "def start(length=8192):\n    return LLM(max_model_len=length)\ndef test_serves():\n    start()\n",
        ["    start(length=2048)"],
    ),
    "a helper that passes keywords on": (
        "def start(**more):\n    return LLM('m', **more)\ndef test_serves():\n    start(seed=1)\n",
        ["    start(seed=1, max_model_len=2048)"],
    ),
    "a helper class": (
        "class Tester:\n    def start(self):\n        return LLM('m')\ndef test_serves():\n    Tester().start()\n",
        ["        return LLM('m', max_model_len=2048)"],
    ),
    "an engine that is meant to fail": (
        "def test_serves():\n    with pytest.raises(ValueError):\n        LLM('a')\n    LLM('b')\n",
        ["    LLM('b', max_model_len=2048)"],
    ),
    "a copied list, beside another platform's flags": (
        'ARGS = ["--seed", "1"]\ndef test_serves():\n    more = []\n    if is_tpu():\n'
        '        more = ["--max-model-len", "64"]\n    args = list(ARGS)\n    args.extend(more)\n    Server("m", args)\n',
        ['ARGS = ["--seed", "1", "--max-model-len", "2048"]'],
    ),
    "the model that the log names": (
        "def test_serves():\n    LLM('org/other')\n    LLM(model='org/model')\n",
        ["    LLM(model='org/model', max_model_len=2048)"],
    ),
}


@pytest.mark.parametrize("name", PYTHON)
def test_the_one_place_that_configures_the_test_is_edited(cli, origin, name):
    source, lines = PYTHON[name]

    proposal = best(cli, origin, source)

    assert changed(proposal) == lines
    assert proposal["knobs"] == [{"name": "max_model_len", "before": 8192, "after": 2048}]
    assert (proposal["strategy"], proposal["files"], proposal["is_stop_gap"]) == ("fit_test", [FILE], False)


CASES = {
    "[1-big-a-8192]": """
        @pytest.mark.parametrize("model, length", [("big", 8192), ("big-a", 8192), ("c", 8192)])
        @pytest.mark.parametrize("size", [1, 2])
        def test_serves(model, length, size):
            LLM(model, max_model_len=length)
    """,
    "[options1]": """
        @pytest.mark.parametrize("options", [{"seed": 1}, {"seed": 2}, {}])
        def test_serves(options):
            LLM("m", **options)
    """,
    "[long]": """
        CASES = [pytest.param(Case(flags=["--a"]), id="short"), pytest.param(Case(flags=["--b"]), id="long")]
        @pytest.mark.parametrize("case", CASES)
        def test_serves(case):
            Server("m", [*case.flags, "--port", "1"])
    """,
    "[two]": """
        TABLE = {"one": dict(max_model_len=8192), "two": dict(max_model_len=8192)}
        @pytest.mark.parametrize("name", TABLE.keys())
        def test_serves(name):
            LLM("m", **TABLE[name])
    """,
    "[llm1]": """
        @pytest.fixture(params=[{"max_model_len": 8192}, {"max_model_len": 8192}])
        def llm(request):
            return LLM("m", **request.param)
        def test_serves(llm): ...
    """,
}


@pytest.mark.parametrize(
    ("case", "fragment"),
    [
        ("[1-big-a-8192]", '("big", 8192), ("big-a", 2048), ("c", 8192)'),
        ("[options1]", '{"seed": 1}, {"seed": 2, "max_model_len": 2048}, {}'),
        ("[long]", '["--b", "--max-model-len", "2048"]'),
        ("[two]", '8192), "two": dict(max_model_len=2048)'),
        ("[llm1]", '8192}, {"max_model_len": 2048}'),
    ],
)
def test_only_the_failing_case_is_edited(cli, origin, case, fragment):
    assert fragment in " ".join(" ".join(changed(best(cli, origin, CASES[case], case))).split())


def test_a_method_is_followed_into_a_conftest_and_an_imported_constant(cli, origin):
    commit(
        origin,
        {
            "pkg/tests/sizes.py": "LONG = 8192\n",
            "pkg/tests/conftest.py": "from .sizes import LONG\n@fixture\ndef llm():\n    return LLM(max_model_len=LONG)\n",
            "pkg/tests/deep/test_a.py": "class TestA:\n    def test_b(self, llm): ...\n",
        },
    )

    proposal = fix(cli, origin, pytest_log(fails(kv_short(), "deep/test_a.py::TestA::test_b")))["proposals"][
        0
    ]

    assert (proposal["files"], changed(proposal)) == (["pkg/tests/sizes.py"], ["LONG = 2048"])
    assert "Any other test that uses that place" in proposal["reason"]


YAML = {
    "args: >-\n  --tp 2\n  --max-model-len 8192\n# end\n": "args: >-\n  --tp 2\n  --max-model-len 2048\n# end\n",
    "args: >-\n  --tp 2\n\nother: 1\n": "args: >-\n  --tp 2\n  --max-model-len 2048\n\nother: 1\n",
    "args: '--tp 2' # é\n": "args: '--tp 2 --max-model-len 2048' # é\n",
    "args:\n  - --tp\n  - '2' # two\nb: 1": "args:\n  - --tp\n  - '2' # two\n  - '--max-model-len'\n  - '2048'\nb: 1",
    'args: ["--tp=2"]\n': 'args: ["--tp=2", "--max-model-len=2048"]\n',
    "engine:\r\n  enforce_eager: true": "engine:\r\n  enforce_eager: true\r\n  max_model_len: 2048",
    "max-model-len: &n 8192 # long\n": "max-model-len: &n 2048 # long\n",
}
FROM_YAML = "def test_serves(config):\n    Server('m', shlex.split(load(config)['args']))\n"


@pytest.mark.parametrize("before", YAML)
def test_the_yaml_that_the_id_names_is_edited_in_place(cli, origin, before):
    others = {"tests/configs/Big-8B.yaml": before.encode(), "tests/configs/Big-8B-FP8.yaml": before.encode()}

    proposal = best(cli, origin, FROM_YAML, "[Big-8B-FP8]", **others)

    assert proposal["files"] == ["tests/configs/Big-8B-FP8.yaml"]
    after = (patched(origin, proposal) / proposal["files"][0]).read_bytes().decode()
    assert after == YAML[before]


def test_a_case_in_a_shared_yaml_overrides_what_it_inherits(cli, origin):
    cases = (
        "base: &base\n  max_model_len: 8192\ncases:\n  - <<: *base\n    name: a\n  - <<: *base\n    name: b\n"
    )

    proposal = best(
        cli,
        origin,
        'CASES = load("cases.yaml")\ndef test_serves(case):\n    start(CASES[case])\n',
        "[a]",
        **{"tests/cases.yaml": cases},
    )

    after = yaml.safe_load((patched(origin, proposal) / "tests/cases.yaml").read_text())
    assert [case["max_model_len"] for case in after["cases"]] == [2048, 8192]


@pytest.mark.parametrize(
    "start", [b"", b"\xef\xbb\xbf", b"# coding: latin-1\r\n# caf\xe9\r\n", "# \u2028 é\r\n".encode()]
)
def test_line_ends_the_encoding_and_a_missing_last_newline_are_kept(cli, origin, start):
    source = start + b"def test_serves():\r\n\tLLM(\r\n\t\t'm',\r\n\t)"

    proposal = best(cli, origin, source)

    after = (patched(origin, proposal) / FILE).read_bytes()
    assert after == source.replace(b"'m',", b"'m',\r\n\t\tmax_model_len=2048,")


@given(st.lists(st.sampled_from(["a", "(b)", "'#'", "f(1,\n 2)"]), max_size=4), st.data())
def test_an_added_element_comes_last_in_any_layout(items, data):
    gaps = st.sampled_from(["", " ", "\n    ", "  # note, too\n  "])
    text = "x = [" + "".join(f"{data.draw(gaps)}{item}{data.draw(gaps)}," for item in items)
    text = text.removesuffix(data.draw(st.sampled_from([",", "none"]))) + data.draw(gaps) + "]\n"
    file = py.PythonFile.parse("x.py", text)
    node = file.module.body[0].body[0].value

    after = spliced(
        text, appended(text, [file.span(e) for e in node.elements], file.span(node)[1] - 1, ["new"])
    )

    assert ast.dump(ast.parse(after)) == ast.dump(ast.parse(f"x = [{', '.join([*items, 'new'])}]"))
    assert after.count("note") == text.count("note")


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("def test_serves():\n    LLM('a')\n    LLM('b')\n", "starts 2 engines"),
        (
            "def test_serves():\n    LLM('a', max_model_len=8192)\n    LLM('b', max_model_len=8192)\n",
            "2 places",
        ),
        ("def test_serves():\n    LLM('a', **from_somewhere())\n", "could not be followed"),
        ("def test_serves():\n    LLM('a', max_model_len=pick())\n", "computed"),
        ("def test_serves():\n    LLM('a', max_model_len=512)\n", "not the code that ran"),
        (
            "N = 8192\ndef test_serves():\n    assert LLM(max_model_len=N).longest() >= N\n",
            "an assertion depends on `N`",
        ),
        ("def test_serves():\n    words.index('--enforce-eager')\n", "no call"),
        ("def test_serves():\n    compare('m', [], ['--enforce-eager'])\n", "no single place"),
        ("def test_serves():\n    LLM('a').generate('hi', max_tokens=6000)\n", "needs about 6,001 tokens"),
        ("P = 'word ' * 5000\ndef test_serves():\n    LLM('a').generate(P)\n", "needs about 8,334 tokens"),
    ],
)
def test_a_doubtful_edit_is_given_in_words(cli, origin, source, why):
    commit(origin, {FILE: source})

    (proposal,) = [p for p in fix(cli, origin)["proposals"] if p["knobs"][0]["name"] == "max_model_len"]

    assert (proposal["patch"], proposal["files"]) == (None, [])
    assert why in proposal["reason"]


def test_the_length_stays_above_what_the_test_asks_for(cli, origin):
    proposal = best(cli, origin, "def test_serves():\n    LLM('a').generate([1] * 2000, max_tokens=500)\n")

    assert proposal["knobs"][0]["after"] == 3264
    assert "2,500 in all" in proposal["arithmetic"][2]


def test_a_test_that_needs_its_length_gets_more_of_the_card(cli, origin):
    source = "def test_serves():\n    LLM('a', gpu_memory_utilization=0.5).generate('hi', max_tokens=8000)\n"

    proposal = best(cli, origin, source)

    # The card has at least (14 + 1) / 0.5 = 30 GiB, and 2 / 0.8 - 1 = 1.5 GiB is missing.
    assert proposal["knobs"] == [{"name": "gpu_memory_utilization", "before": 0.5, "after": 0.55}]


@pytest.mark.parametrize(
    ("output", "knob", "value"),
    [
        (engine() + error(MAMBA), "max_num_seqs", 256),
        (engine() + error(OOM), "PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"),
        (engine() + error(OOM.replace("4.00 GiB", "4.00 MiB")), "max_num_seqs", 32),
    ],
)
def test_the_knob_follows_the_error(cli, origin, output, knob, value):
    proposal = best(
        cli, origin, 'def test_serves(monkeypatch):\n    """Serves."""\n    LLM("m")\n', output=output
    )

    assert [(change["name"], change["after"]) for change in proposal["knobs"]] == [(knob, value)]
    assert knob in changed(proposal)[0]


def test_a_setting_that_the_test_computes_may_be_lower_already_and_gets_no_guess(cli, origin):
    commit(origin, {FILE: "def test_serves():\n    LLM('a', max_num_seqs=pick())\n"})

    proposals = fix(cli, origin, pytest_log(fails(engine() + error(OOM))))["proposals"]

    assert {p["knobs"][0]["name"] for p in proposals} == {"PYTORCH_CUDA_ALLOC_CONF", "max_model_len"}


def test_a_refused_allocation_never_gets_a_larger_budget(cli, origin):
    commit(origin, {FILE: PLAIN})

    proposals = fix(cli, origin, pytest_log(fails(engine() + error(OOM))))["proposals"]

    assert {p["knobs"][0]["name"] for p in proposals} == {
        "PYTORCH_CUDA_ALLOC_CONF",
        "max_num_seqs",
        "max_model_len",
    }


@pytest.mark.parametrize(
    ("output", "source", "card"),
    [
        (info("non-default args: {'kv_transfer_config': 'Nixl'}", "") + engine(), "LLM('m')", "NVIDIA L4"),
        (engine(), "LLM('m', kv_transfer_config=nixl)", "NVIDIA L4"),
        (engine(), "LLM('m')", "NVIDIA H200"),  # of which the error shows 22 GiB
    ],
)
def test_expandable_segments_are_not_offered_with_a_kv_connector_or_on_a_slice(
    cli, origin, output, source, card
):
    commit(origin, {FILE: f"def test_serves(monkeypatch):\n    {source}\n"})

    proposals = fix(cli, origin, pytest_log(fails(output + error(OOM)), card=card))["proposals"]

    assert [p["knobs"][0]["name"] for p in proposals] == ["max_num_seqs", "max_model_len"]


@pytest.mark.parametrize(
    ("command", "path", "before", "after"),
    [
        (
            "python3 ex/run.py --model b -tp 2",
            ".buildkite/jobs.yaml",
            "steps:\n- command: >-\n    bash in.sh 'python3 ex/run.py --model b &&\n    python3 ex/run.py --model b -tp 2'\n",
            "    python3 ex/run.py --model b -tp 2 --max-model-len 2048'",
        ),
        (
            "vllm serve org/a --port 81",
            "ci/serve.sh",
            '# vllm serve org/a --port 81\nvllm serve "$MODEL" \\\n  --port $PORT 2>&1 &\n',
            "  --max-model-len 2048 2>&1 &",
        ),
        (
            "bash ci/serve.sh",
            "ci/serve.sh",
            "vllm serve a --max-model-len=8192 &\nvllm bench serve --model a\n",
            "vllm serve a --max-model-len=2048 &",
        ),
        (
            "bash ci/serve.sh",
            "ci/serve.sh",
            "vllm serve a -tp $(nvidia-smi -L | wc -l) --port $((BASE + 1)) &\npython3 ask.py --model a\n",
            "vllm serve a -tp $(nvidia-smi -L | wc -l) --port $((BASE + 1)) --max-model-len 2048 &",
        ),
        (
            "bash ci/serve.sh",
            "ci/serve.sh",
            'vllm serve a --speculative-config \'{\n  "method": "ngram"\n}\' --max-model-len 8192\n',
            "}' --max-model-len 2048",
        ),
    ],
)
def test_a_command_in_a_pipeline_or_a_script_gets_the_flag(cli, origin, command, path, before, after):
    commit(origin, {path: before, "ex/run.py": "LLM(**arguments())\n"})

    proposal = fix(cli, origin, f"$ {command}\n{kv_short()}")["proposals"][0]

    assert (proposal["files"], changed(proposal)[-1]) == ([path], after)


@pytest.mark.parametrize(
    ("backend", "output", "is_edited"), [("HIP", "", False), ("HIP", engine(18.0), True), ("CUDA", "", True)]
)
def test_an_amd_card_that_is_mostly_held_outside_pytorch_gets_no_edit_unless_the_cache_explains_it(
    cli, origin, backend, output, is_edited
):
    commit(origin, {FILE: PLAIN})
    refused = OOM.replace("CUDA", backend).replace("17.00 GiB", "2.00 GiB").replace("4.00 GiB", "4.00 MiB")

    result = fix(cli, origin, pytest_log(fails(output + error(refused))))

    assert bool(result["proposals"]) == is_edited
    assert ("left behind" in " ".join(result["notes"])) != is_edited


def test_a_command_whose_end_is_not_found_gets_no_flag(cli, origin):
    commit(origin, {"ci/serve.sh": "vllm serve a --chat-template 'one\ntwo' &\n"})

    proposal = fix(cli, origin, f"$ bash ci/serve.sh\n{kv_short()}")["proposals"][0]

    assert proposal["patch"] is None


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("python t.py --model r50", {"ci.yml": "run: python t.py --model r50\n", "t.py": "train()\n"}),
        ("bash run.sh", {"run.sh": "python3 -m sglang.launch_server --model a --tensor-parallel-size 2\n"}),
        (None, {FILE: "def test_serves():\n    Runner('r50', batch_size=256).train()\n"}),
        (None, {FILE: "import sglang\ndef test_serves():\n    sglang.Engine(model_path='a')\n"}),
        (None, {FILE: "from tensorrt_llm import LLM\n" + PLAIN}),
    ],
)
def test_vllms_settings_are_not_added_to_another_program(cli, origin, command, files):
    commit(origin, files)
    refused = OOM.replace("4.00 GiB", "4.00 MiB") + "\n"

    result = fix(cli, origin, f"$ {command}\n{refused}" if command else pytest_log(fails(refused)))

    assert result["proposals"] == []
    assert "setting to change" in " ".join(result["notes"])


def test_a_start_up_traceback_is_an_engine_start(cli, origin):
    commit(origin, {FILE: PLAIN})

    proposal = fix(cli, origin, error(OOM.replace("4.00 GiB", "4.00 MiB"), "profile_run"))["proposals"][0]

    assert "an engine start" in proposal["reason"]


@pytest.mark.parametrize(
    ("config", "is_formatted"),
    [
        ({"pyproject.toml": "[tool.black]\nline-length = 50\n"}, True),
        ({".pre-commit-config.yaml": "- id: ruff-format\n", "ruff.toml": "line-length = 50\n"}, True),
        ({"pyproject.toml": "[tool.ruff]\nline-length = 50\n"}, False),  # which only lints
    ],
)
def test_an_edit_is_laid_out_as_the_projects_formatter_would(cli, origin, config, is_formatted):
    source = 'x  =  1\ndef test_serves():\n    LLM(model="org/model", seed=0)\ny  =  1\n'
    wrapped = [
        "    LLM(",
        '        model="org/model",',
        "        seed=0,",
        "        max_model_len=2048,",
        "    )",
    ]

    added = changed(best(cli, origin, source, **config))

    assert added == (wrapped if is_formatted else ['    LLM(model="org/model", seed=0, max_model_len=2048)'])


def test_a_log_that_names_no_test_can_be_told_it(cli, origin):
    commit(origin, {FILE: PLAIN})

    assert "--test" in fix(cli, origin, kv_short())["proposals"][0]["reason"]
    assert fix(cli, origin, kv_short(), None, None, "--test", TEST)["proposals"][0]["files"] == [FILE]


def test_one_of_several_failures_can_be_chosen(cli, origin):
    commit(origin, {FILE: PLAIN + "def test_second():\n    LLM('two')\n"})
    red = pytest_log(fails(kv_short()), fails(kv_short(), f"{FILE}::test_second"))

    assert "test_second" in fix(cli, origin, red)["notes"][0]
    assert "two" in changed(fix(cli, origin, red, None, None, "--test", "test_second")["proposals"][0])[0]


@pytest.mark.parametrize(
    ("red", "why"),
    [
        (GREEN, "no memory failure"),
        (BROKEN, "no memory failure"),
        (pytest_log(fails(error(BUSY))), "card was in use"),
        (pytest_log(fails(kv_short(), "tests/test_gone.py::test_a")), "is not in the repository"),
        (pytest_log(fails(kv_short(), f"{FILE}::test_gone")), "has no test `test_gone`"),
        (pytest_log(fails(kv_short(), "tests/test_bad.py::test_a")), "cannot be read as Python"),
        (
            pytest_log(fails(error("CUDA error: out of memory"), "tests/test_op.py::test_a")),
            "shows an engine starting",
        ),
        (pytest_log(fails(info("Starting") + error(OOM, "load_model"))), "weights were loading"),
    ],
)
def test_an_empty_list_is_explained(cli, origin, red, why):
    commit(
        origin,
        {
            FILE: PLAIN,
            "tests/test_bad.py": "def (\n",
            "tests/test_op.py": "def test_a():\n    torch.ones(9)\n",
        },
    )

    result = fix(cli, origin, red)

    assert result["proposals"] == []
    assert why in " ".join(result["notes"])


def test_bad_input_is_refused_in_one_line(cli, origin):
    first, second = commit(origin, {FILE: PLAIN}), origin.commit("Later")
    usual = arguments(origin)

    assert "no such commit" in cli.refusal("fix", *usual, "--commit", "nowhere")
    assert "no such commit" in cli.refusal("fix", *usual, "--culprit", "nowhere")
    assert "no ancestor" in cli.refusal("fix", *usual, "--commit", first, "--culprit", second)
    assert "absent.log" in cli.refusal("fix", *usual, "--log", "absent.log")
    assert "absent.log" in cli.refusal("fix", *usual, "--baseline", "absent.log")
    assert "needs a command" in cli.refusal("fix", *usual, "--metric", "peak")
    assert "no test like" in cli.refusal("fix", *usual, "--test", "test_absent")


def test_asking_for_a_patch_where_there_is_none_says_why(cli, origin):
    commit(origin, {FILE: PLAIN})
    Path("green.log").write_text(GREEN)

    assert "no memory failure" in cli.refusal("fix", *arguments(origin), "--log", "green.log", "--patch")


def test_people_see_the_arithmetic_and_the_patch(cli, origin):
    commit(origin, {FILE: PLAIN})

    text = cli.text("fix", *arguments(origin))

    assert "8,192 × 1.00 GiB ÷ 2.00 GiB = 4,096 tokens fit" in text
    assert '+    LLM(model="org/model", max_model_len=2048)' in text
    assert cli.text("fix", *arguments(origin), "--patch") == fix(cli, origin)["proposals"][0]["patch"]


@pytest.mark.skipif("VLLM_REPO" not in os.environ, reason="set VLLM_REPO to a clone of vLLM")
@pytest.mark.parametrize(
    ("number", "file", "line"),
    [
        (20144, "tests/models/test_oot_registration.py", "max_model_len=2048)"),
        (52007, "tests/evals/gsm8k/configs/Qwen3.5-397B-A17B-NVFP4-DEP2-MTP.yaml", "--max-num-seqs 256"),
    ],
)
def test_vllms_maintainers_made_the_same_change(cli, number, file, line):
    cases = tomllib.loads((Path(__file__).parents[1] / "benchmarks/fix_cases.toml").read_text())["case"]
    (case,) = (case for case in cases if case["number"] == number)
    Path("red.log").write_text(pytest_log(fails(error(case["error"]), case["test"])))

    result = cli.json("fix", "--repo", os.environ["VLLM_REPO"], "--commit", case["at"], "--log", "red.log")

    assert (result["proposals"][0]["files"], changed(result["proposals"][0])[-1].strip()) == ([file], line)
