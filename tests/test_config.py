from pathlib import Path

import pytest

from memsheriff.config import Settings, load_config

PROJECT = '[[project]]\npipeline = "vllm/ci"\nrepository = "vllm-project/vllm"\n'


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "no [[project]] table"),
        ("[[project]\n", "not valid TOML"),
        (PROJECT.replace("[[project]]", "[project]"), "double brackets"),
        (PROJECT + 'mode = "merge"', "project #1, mode: Input should be 'report', 'bisect' or 'propose'"),
        (PROJECT.replace("repository", "repositroy"), "repositroy: no such setting"),
        (PROJECT.replace("vllm/ci", "ci"), "organisation/slug"),
        (PROJECT.replace("vllm-project/vllm", "vllm/.."), "owner/name"),
        (PROJECT + 'branch = "--upload-pack=x"', "branch"),
        (PROJECT + 'gate = "block-release"', "<key>"),
        pytest.param(f"a = {'[' * 1000}{']' * 1000}", "nested too deeply", id="deep lists"),
        pytest.param(f"{PROJECT}mode{'.a' * 1000} = 1", "", id="deep keys"),
        pytest.param(f"poll_seconds = {'9' * 5000}", "not valid TOML", id="long number"),
        (PROJECT * 2, "two [[project]] tables"),
    ],
)
def test_a_bad_config_gets_one_line_that_names_the_fault(cli, content, complaint):
    Path("memsheriff.toml").write_text(content)

    line = cli.refusal("serve")

    assert line.startswith("memsheriff: memsheriff.toml: ")
    assert complaint in line


def test_a_missing_file_or_a_bad_variable_is_named(cli, monkeypatch):
    assert "memsheriff.toml: no such file" in cli.refusal("serve")
    monkeypatch.setenv("MEMSHERIFF_CONFIG", "elsewhere.toml")
    assert "elsewhere.toml: no such file" in cli.refusal("serve")
    monkeypatch.setenv("MEMSHERIFF_GITHUB_API_URL", "api.github.com")
    assert "MEMSHERIFF_GITHUB_API_URL" in cli.refusal("serve")


def test_a_wrong_option_gets_one_line_too(cli):
    assert "--prot" in cli.refusal("serve", "--prot", "1")
    assert "LOG" in cli.refusal("extract")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_default_mode_writes_nothing_however_windows_saved_the_file(encoding):
    Path("memsheriff.toml").write_text(PROJECT, encoding, newline="\r\n")

    (project,) = load_config(Settings(), required=True).project

    assert (project.mode, project.branch) == ("report", "main")


@pytest.mark.parametrize(
    ("name", "value"), [("BUILDKITE_API_URL", "http://127.0.0.1:80a"), ("BUILDKITE_TOKEN", "“abc”")]
)
def test_a_mistyped_variable_is_named_and_a_token_is_not_shown(cli, monkeypatch, name, value):
    monkeypatch.setenv(f"MEMSHERIFF_{name}", value)

    line = cli.refusal("investigate", "https://buildkite.com/a/b/builds/1")

    assert name in line
    assert "abc" not in line
