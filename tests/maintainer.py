"""A maintainer's dealings with memsheriff. The worker's tasks run in this process, a sweep at a time."""

import re
from collections import Counter
from functools import cache

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from inline_snapshot import external_file

from logs import GREEN, RED
from memsheriff.commands.comments import answer_comments, poll_comments
from memsheriff.config import load_config, load_settings
from memsheriff.context import Installation
from memsheriff.ingest.builds import poll
from memsheriff.investigate.advance import advance
from memsheriff.investigate.follow import follow_through
from memsheriff.sandbox.github_access import App
from memsheriff.sandbox.world import PIPELINE, REPOSITORY
from memsheriff.triage.intake import triage_waiting


class Bot:
    def __init__(self, story):
        self.story, self.github = story, story.github
        self.installation = None
        self.restart()

    def restart(self, mode="propose", **project):
        self.close()
        self.story.configure(mode=mode, **project)
        settings = load_settings()
        self.installation = Installation(settings, load_config(settings, required=True))
        self.context = self.installation.contexts[PIPELINE]
        self.context.inbox.cursor()

    def close(self):
        if self.installation:
            self.installation.close()

    def break_the_job(self, title="Widen the capture", files=None, *, innocent=0, **pull):
        """A baseline, and a culprit whose own build fails. Gives the culprit's pull request."""
        story = self.story
        story.ran(gpu=GREEN)
        story.gated(1 + innocent)
        sha = self.github.merge(title, {"logs/gpu": RED, **(files or {})}, **pull)
        story.build()
        story.ran()
        return next(pull for pull in self.github.pulls.values() if pull.sha == sha)

    def drafted(self, *culprit, **details):
        self.culprit = self.break_the_job(*culprit, **details)
        self.sweep()
        (draft,) = self.github.opened
        return draft

    def sweep(self):
        poll(self.context)
        triage_waiting(self.context)
        for number in self.context.investigations.due_ids(PIPELINE):
            while advance(self.context, number):
                self.story.pipeline.wait()
        follow_through(self.context)

    def listen(self):
        poll_comments([self.context])
        answer_comments([self.context])

    def say(self, number, text, author="maintainer"):
        """Gives the reply, if there is one."""
        self.said = self.github.say(number, text, author)
        self.listen()
        return self.comment(number, f"reply:{self.said.id}")

    def comment(self, number, name=""):
        found = [
            c.body for c in self.github.comments if c.issue == number and f"<!-- memsheriff:{name}" in c.body
        ]
        assert len(found) <= 1
        return next(iter(found), None)

    def told(self, culprit):
        return self.comment(culprit.number, culprit.sha)

    @property
    def investigation(self):
        return self.context.investigations.get(1)

    @property
    def rule(self):
        return self.investigation.refusal and self.investigation.refusal.rule

    @property
    def resolutions(self):
        blamed = self.context.blames.of_investigation(1)
        return Counter(one.resolved.resolution for one in blamed if one.resolved)


@cache
def _key_pair():
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    return private.decode(), key.public_key().public_bytes(
        pem, serialization.PublicFormat.SubjectPublicKeyInfo
    ).decode()


def install_app(story, monkeypatch, on=(REPOSITORY,), **options):
    private, public = _key_pair()
    story.github.access.app = App("7", public, list(on), **options)
    monkeypatch.delenv("MEMSHERIFF_GITHUB_TOKEN")
    monkeypatch.setenv("MEMSHERIFF_GITHUB_APP_ID", "7")
    monkeypatch.setenv("MEMSHERIFF_GITHUB_APP_KEY", private)
    return private


def reads_as(name, *texts):
    """Compares with a snapshot, apart from commits and addresses."""
    text = re.sub(r"\n\n<!--.*?-->", "", "\n\n---\n\n".join(texts)) + "\n"
    steady = re.sub(r"\b[0-9a-f]{10}\b", "SHA", re.sub(r"\]\(http[^)]*\)", "]()", text))
    assert steady == external_file(f"snapshots/{name}.md", format=".txt")
