"""The real git repository behind the GitHub stand-in."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from memsheriff.edges.git.repository import Repository

_IDENTITY = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "Sandbox" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "sandbox@example.invalid" for role in ("AUTHOR", "COMMITTER")},
}
# No upkeep after each write: the repository lives for minutes.
_CONFIG = """
[core]
fsync = none
[maintenance]
auto = false
[receive]
autogc = false
"""
_GREETING = "service=git-upload-pack"
_Answer = tuple[int, dict[str, str], bytes]  # status, headers and body


class Origin:
    def __init__(self, folder: Path, name: str) -> None:
        self.name, self.root = name, folder / "git"
        self.path, self.worktree = self.root / f"{name}.git", folder / "worktree"
        self.path.mkdir(parents=True)
        self.worktree.mkdir()
        self.git = Repository(self.path, _IDENTITY)
        self.git.run("init", "--quiet", "--bare", "--template=", "--initial-branch=main")
        with (self.path / "config").open("a") as config:
            config.write(_CONFIG)
        self.author = Repository(self.worktree, _IDENTITY | {"GIT_DIR": str(self.path), "GIT_WORK_TREE": "."})
        self._greetings: dict[str, _Answer] = {}

    def read(self, path: str) -> str:
        file = self.worktree / path
        return file.read_text() if file.exists() else ""

    def commit(self, subject: str, files: Mapping[str, str] | None = None) -> str:
        for path, content in (files or {}).items():
            (self.worktree / path).parent.mkdir(parents=True, exist_ok=True)
            (self.worktree / path).write_text(content)
        self.author.run("add", "--all")
        said = self.author.text("-c", "core.abbrev=no", "commit", "--allow-empty", "--message", subject)
        return said.partition("]")[0].split()[-1]  # as in "[main SHA] subject"

    def fork(self, name: str) -> Repository:
        self.git.run(
            "clone", "--quiet", "--bare", "--template=", "--", str(self.path), str(self.root / f"{name}.git")
        )
        return self.repository(name)

    def repository(self, name: str) -> Repository:
        return Repository(self.root / f"{name}.git", _IDENTITY)

    def export(self, commit: str, folder: Path) -> None:
        index = {"GIT_DIR": str(self.path), "GIT_WORK_TREE": ".", "GIT_INDEX_FILE": str(folder / ".index")}
        Repository(folder, _IDENTITY | index).run("read-tree", "--reset", "-u", commit)

    def answer_git(self, variables: Mapping[str, str], body: bytes) -> _Answer:
        """One request of git's smart HTTP protocol, answered by git itself."""
        if not (variables["GIT_PROTOCOL"] == "version=2" and variables["QUERY_STRING"] == _GREETING):
            return self._ask_backend(variables, body)
        # Each fetch begins by asking what the server can do, which does not change.
        path = variables["PATH_INFO"]
        if not (answer := self._greetings.get(path)) or answer[0] != 200:
            answer = self._greetings[path] = self._ask_backend(variables, body)
        return answer

    def _ask_backend(self, variables: Mapping[str, str], body: bytes) -> _Answer:
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.root),
            "GIT_HTTP_EXPORT_ALL": "1",
        }
        command = ["git", "http-backend"]
        done = subprocess.run(
            command, input=body, env=environment | dict(variables), capture_output=True, check=False
        )
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200").split()[0]), headers, content
