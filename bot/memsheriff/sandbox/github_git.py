"""git over HTTP on the GitHub stand-in, with GitHub's guard on workflow files."""

import re

from starlette.requests import Request
from starlette.responses import Response

from memsheriff.sandbox.github_access import Access
from memsheriff.sandbox.origin import Origin

_GUARD = """#!/bin/sh
while read old new ref; do
    file=$(git log --format= --name-only "$new" --not --all -- .github/workflows | head -n 1)
    if [ -n "$file" ]; then echo "workflow $ref $file" >&2; exit 1; fi
done
"""


def answer_git(origin: Origin, access: Access, request: Request, repository: str) -> Response:
    """Anyone may clone, and only a token may push. A bad token is refused even for a clone."""
    is_push = "receive-pack" in str(request.url)
    login = access.caller(request, repository) if is_push or "Authorization" in request.headers else ""
    if login:
        access.require("contents", to_write=is_push)
    body = request.state.body
    if is_push and access.push_troubles and (ref := re.search(rb" (refs/[^\0]+)\0", body)):
        report = _rejection(ref[1].decode(), access.push_troubles.pop(0))
        return Response(report, media_type="application/x-git-receive-pack-result")
    variables = {
        "REQUEST_METHOD": request.method,
        "PATH_INFO": f"/{repository}.git/{request.path_params['rest']}",
        "QUERY_STRING": request.url.query,
        "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        "REMOTE_USER": login,
        **(_guard(origin) if is_push and not access.may_change_workflows else {}),
    }
    status, headers, content = origin.answer_git(variables, body)
    if is_push and (refused := re.search(rb"workflow (\S+) (\S+)\n", content)):
        content = _refusal(login, refused[1].decode(), refused[2].decode())
    return Response(content, status, headers)


def _guard(origin: Origin) -> dict[str, str]:
    hook = origin.root / "hooks" / "pre-receive"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(_GUARD)
    hook.chmod(0o755)
    return {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "core.hooksPath",
        "GIT_CONFIG_VALUE_0": str(hook.parent),
    }


def _refusal(login: str, ref: str, path: str) -> bytes:
    """A hook cannot word the reason that git reports for a ref, as GitHub does."""
    is_app = login.endswith("[bot]")
    who, lacking = (
        ("GitHub App", "`workflows` permission") if is_app else ("Personal Access Token", "`workflow` scope")
    )
    return _rejection(
        ref, f"refusing to allow a {who} to create or update workflow `{path}` without {lacking}"
    )


def _rejection(ref: str, reason: str) -> bytes:
    report = _packet(b"unpack ok\n") + _packet(f"ng {ref} {reason}\n".encode()) + b"0000"
    return _packet(b"\x01" + report) + b"0000"


def _packet(data: bytes) -> bytes:
    return b"%04x%s" % (len(data) + 4, data)
