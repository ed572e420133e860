"""The Action's first half: runs `memsheriff check`, and leaves its report in the job's summary and a file."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

# These events hold the repository's secrets and a token that can write, whoever wrote the code.
_PRIVILEGED_EVENTS = ("pull_request_target", "workflow_run", "issue_comment")
_BASH = ("bash", "-eo", "pipefail", "-c")
_DID_NOT_RUN = "**The memory check could not run.** The job's log has the reason.\n"


def main() -> int:
    event, temporary = os.environ["GITHUB_EVENT_NAME"], Path(os.environ["RUNNER_TEMP"])
    if event in _PRIVILEGED_EVENTS:
        print(f"::error::The check runs a pull request's code, so start it on pull_request, not on {event}.")
        return 2
    os.environ["PATH"] = f"{_only_our_command(temporary)}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run([*_BASH, os.environ["INPUT_SET_UP"]], encoding="utf-8", check=False)
    if done.returncode == 0:
        check = ["memsheriff", "check", "--markdown", *_arguments()]
        done = subprocess.run(check, stdout=subprocess.PIPE, encoding="utf-8", check=False)
    report = done.stdout or _DID_NOT_RUN
    (temporary / "memsheriff-report.md").write_text(report, encoding="utf-8")
    with Path(os.environ["GITHUB_STEP_SUMMARY"]).open("a", encoding="utf-8") as summary:
        summary.write(report)
    return done.returncode


def _arguments() -> list[str]:
    run, card = os.environ["INPUT_RUN"], os.environ["INPUT_CARD"]
    return [
        f"--base={os.environ['INPUT_BASE']}",
        f"--fail-over={os.environ['INPUT_FAIL_OVER']}",
        *shlex.split(os.environ["INPUT_OPTIONS"]),
        *([f"--card={card}", "--", *shlex.split(run)] if card else ["--", *_BASH, run]),
    ]


def _only_our_command(temporary: Path) -> Path:
    """A folder for the PATH, on which `python` must remain the project's."""
    (folder := temporary / "memsheriff-bin").mkdir(exist_ok=True)
    (folder / "memsheriff").unlink(missing_ok=True)
    (folder / "memsheriff").symlink_to(Path(sys.executable).with_name("memsheriff"))
    return folder


if __name__ == "__main__":
    sys.exit(main())
