"""A job that prints the most specific log that its commit holds for it, and an agent that plays it."""

import io
import re

from memsheriff.sandbox import agent

JOB = """
import os, re, sys
e = os.environ
names = [e.get("MACHINE"), e["BUILDKITE_RETRY_COUNT"] != "0" and "retry", e["BUILDKITE_PARALLEL_JOB"]]
paths = [f"logs/{sys.argv[1]}.{name}" for name in names if name] + [f"logs/{sys.argv[1]}"]
log = open(next(filter(os.path.exists, paths))).read()
status = re.search(r"^exit (\\d+)$", log, re.M)
print(log.replace(status[0], "") if status else log)
sys.exit(int(status[1]) if status else "FAILED" in log)
"""


def played(log):
    """The exit status and the output of a job whose script is this log."""
    if status := re.search(r"^exit (\d+)$", log, re.M):
        return int(status[1]), f"{log.replace(status[0], '')}\n".encode()
    return int("FAILED" in log), f"{log}\n".encode()


def execute(origin, commit, arguments, variables, *more):
    """Gives what JOB would, with no checkout and no Python. Any other job really runs."""
    if arguments[0] == "job.py":
        is_retry = variables["BUILDKITE_RETRY_COUNT"] != "0"
        names = [variables.get("MACHINE"), is_retry and "retry", variables["BUILDKITE_PARALLEL_JOB"]]
        paths = [f"logs/{arguments[1]}.{name}" for name in names if name] + [f"logs/{arguments[1]}"]
        found = _files(origin, commit, ["job.py", *paths])
        if found.pop("job.py", None) == JOB and found:
            return played(next(iter(found.values())))
    return agent.execute(origin, commit, arguments, variables, *more)


def _files(origin, commit, paths):
    """Those of the paths that the commit has, in their order."""
    asked = "".join(f"{commit}:{path}\n" for path in paths).encode()
    answer, found = io.BytesIO(origin.git.run("cat-file", "--batch=%(objectsize)", stdin=asked)[1]), {}
    for path in paths:
        if (size := answer.readline().strip()).isdigit():
            found[path] = answer.read(int(size) + 1)[:-1].decode()
    return found
