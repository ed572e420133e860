"""The Action's second half: keeps the report in one comment on the pull request."""

import json
import os
from pathlib import Path
from urllib.parse import quote

from github import Auth, Github, GithubException


def main() -> None:
    checked = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]
    report = Path(os.environ["RUNNER_TEMP"], "memsheriff-report.md").read_text(encoding="utf-8")
    marker = f"<!-- memory check {quote(os.environ['INPUT_NAME'])} -->"
    github = Github(
        auth=Auth.Token(os.environ["INPUT_TOKEN"]), base_url=os.environ["GITHUB_API_URL"], lazy=True
    )
    pull = github.get_repo(os.environ["GITHUB_REPOSITORY"]).get_pull(checked["number"])
    if pull.head.sha != checked["head"]["sha"]:
        print("A newer commit was pushed, and its check will comment.")
        return
    body = f"{report}\n{marker}"
    # A person can copy the marker, and a job's token can edit anyone's comment.
    ours = (c for c in pull.get_issue_comments() if c.user.type == "Bot" and c.body.endswith(marker))
    if comment := next(ours, None):
        comment.edit(body)
    else:
        pull.create_issue_comment(body)


if __name__ == "__main__":
    try:
        main()
    except GithubException as refusal:  # the verdict stands, in the job's result and summary
        print(f"::warning::No comment: GitHub answered {refusal.status}. Is pull-requests set to write?")
