"""The forms in which people have a log. Each keeps its line numbers."""

import gzip
import json
import re


def _each_line(prefix, end="\n"):
    return lambda text: "".join(f"{prefix}{line}{end}" for line in text.split("\n")).encode()


def _coloured(text):
    """Where vLLM, pytest and Python 3.13 put their colours."""
    text = re.sub(r"\(\w+ pid=\d+\)", "\x1b[0;36m\\g<0>\x1b[0;0m", text)
    text = re.sub(r"\b(INFO|ERROR|PASSED|FAILED)(?= \d| \S+::|$)", "\x1b[32m\\1\x1b[0m", text, flags=re.M)
    text = re.sub(r"(?<=\.py::)\w+", "\x1b[1m\\g<0>\x1b[0m", text)
    return re.sub(r"(?m)^([\w.]+Error): (.*)", "\x1b[1;35m\\1\x1b[0m: \x1b[35m\\2\x1b[0m", text)


def _raw(text):
    stamp = "\x1b_bk;t=1780000000000\x07"
    return _each_line(stamp, "\r\r\n")(re.sub(r"(?<=\] )", stamp, _coloured(text)))


def _collected(prefix):
    """`prefix` is given a line's number, since clocks run and streams alternate."""
    return lambda text: "\n".join(prefix(n) + line for n, line in enumerate(text.split("\n"))).encode()


def _clock(n):
    return f"05:{n // 60 % 60:02}:{n % 60:02}"


COLLECTORS = {
    name: _collected(prefix)
    for name, prefix in {
        "kubectl": lambda n: f"[pod/ci-7d9f/{'main' if n % 7 else 'side-car'}] ",
        "CRI": lambda n: f"2026-03-04T{_clock(n)}.{n * 7919}Z {'stdout' if n % 3 else 'stderr'} F ",
        "GitLab": lambda n: f"2026-03-04T{_clock(n)}.123456Z 01{'O' if n % 3 else 'E'} ",
        "BuildKit": lambda n: f"#12 {n * 0.73:.4g} ",
        "srun": lambda n: f"{n % 12:2}: ",
        "journald": lambda n: f"Mar  4 {_clock(n)} gpu-node-3 run.sh[{811 + n % 2}]: ",
        "gh": lambda n: (
            f"gpu (3.12, a100)\t{'Run the tests' if n > 3 else 'Set up'}\t2026-03-04T{_clock(n)}.1Z "
        ),
        "a padded timer": lambda n: f"[{n * 0.73:8.2f}s] ",
        "a clock": lambda n: f"{_clock(n)}  ",
        "seconds since boot": lambda n: f"[{n * 3.1:9.3f}] ",
        "Open MPI": lambda n: f"[1,{n % 2}]<stdout>:",
        "one that nobody has met": lambda n: f"«runner·β» {{seq={n}}} >> ",
        "a bare word": lambda n: "builder ",
    }.items()
}

FORMS = {
    "plain": str.encode,
    "raw Buildkite": _raw,
    "the API's JSON": lambda text: json.dumps(
        {"url": "u", "content": _raw(text).decode(), "size": 1}
    ).encode(),
    "JSON with the content last": lambda text: json.dumps(
        {"header_times": list(range(900)), "content": text}, indent=1
    ).encode(),
    "ISO timestamps": _each_line("[2026-03-04T05:06:07Z] "),
    "a web paste": _each_line("  | [2026-03-04T05:06:07Z] "),
    "a paste with a tab for its margin": _each_line("\t"),
    "a paste with tabs around its margin": _each_line(" \t|\t[2026-03-04T05:06:07Z] "),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0").encode(),
    "CRLF": _each_line("", "\r\n"),
    "a BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip in two members": lambda text: gzip.compress(text.encode()[:40]) + gzip.compress(text.encode()[40:]),
    "invalid UTF-8": lambda text: b"\xe9\xff\x80 cut\r" + text.encode() + b"\n\xf0\x9f",
    "a cut-off start": lambda text: b"0m\x07 of a line\r" + text.encode(),
    "a cut-off end": lambda text: text.encode() + b"\n\x1b_bk;t=17",
}
