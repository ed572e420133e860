"""What a command that we run, and another user of the host, cannot read."""

import os
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from driver import MEMSHERIFF
from memsheriff.edges.process import scrubbed_environment
from memsheriff.store.database import Database

SECRETS = "PGPASSWORD MYSQL_PWD SSHPASS NPM_CONFIG__AUTHTOKEN SLACK_WEBHOOK_URL WANDB_API_KEY_2 hf_token"


@pytest.mark.parametrize(
    ("name", "value", "is_withheld"),
    [
        *((name, "1", True) for name in SECRETS.split()),
        ("MEMSHERIFF_GIT_URL", "1", True),
        ("INDEX", "https://me:word@packages.invalid", True),
        ("HUB", "hf_" + "Zq7" * 10, True),
        ("REMOTE", "ssh://git@forge.invalid/a", False),
        ("CONDA_PREFIX", "/opt/sk-learn-and-its-friends-2", False),
        *((name, "1", False) for name in ("MAX_TOKENS", "TOKENIZERS_PARALLELISM", "OLDPWD", "KEYBOARD")),
    ],
)
def test_a_variable_is_withheld_for_its_name_or_its_value(monkeypatch, name, value, is_withheld):
    monkeypatch.setenv(name, value)

    assert (name not in scrubbed_environment(), name in scrubbed_environment([name])) == (is_withheld, True)


def test_git_still_starts_without_the_settings_that_were_withheld(monkeypatch):
    for name, value in {"COUNT": "1", "KEY_0": "user.name", "VALUE_0": "me"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)

    assert subprocess.run(["git", "config", "--list"], env=scrubbed_environment()).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_command_finds_no_secret_in_its_parents_environment(origin, tmp_path):
    good, bad = (origin.commit("Change", {"status": status}) for status in "01")
    seen = tmp_path / "seen"
    script = f"(env; cat /proc/$PPID/environ) >>{seen}; exit $(cat status)"
    command = ["bisect", "--repo", origin.path, "--good", good, "--bad", bad, "--", "sh", "-c", script]
    given = {"HF_TOKEN": "planted", "MEMSHERIFF_GITHUB_TOKEN": "planted", "ORDINARY": "passed on"}

    subprocess.run([*MEMSHERIFF, *command], env=os.environ | given, check=True, capture_output=True)

    assert (b"ORDINARY=passed on" in seen.read_bytes(), b"planted" in seen.read_bytes()) == (True, False)


def test_git_is_not_given_our_tokens(monkeypatch, origin):
    monkeypatch.setenv("MEMSHERIFF_GITHUB_TOKEN", "planted")

    seen = origin.repository(origin.name).text("-c", "alias.variables=!env", "variables")

    assert ("GIT_TERMINAL_PROMPT" in seen, "planted" in seen) == (True, False)


@pytest.mark.parametrize(("before", "after"), [(None, 0o600), (0o644, 0o600), (0o640, 0o640)])
def test_the_database_is_closed_to_other_users(tmp_path, before, after):
    if before:
        (tmp_path / "our.db").touch()
        (tmp_path / "our.db").chmod(before)

    with closing(Database(f"sqlite:///{tmp_path}/our.db")) as database:
        database.migrate()
        modes = [stat.S_IMODE((tmp_path / f"our.db{end}").stat().st_mode) for end in ("", "-wal", "-shm")]

    assert modes == [after] * 3
