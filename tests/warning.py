"""A green history, planted in the stand-in, and the sweep that reads it."""

from datetime import timedelta

from driver import GPU
from logs import TEST
from memsheriff.sandbox.history import engine_log, plant
from memsheriff.sandbox.world import PIPELINE
from memsheriff.service.early_warning import warn_early
from memsheriff.store.series import Filter, SeriesStore

SHORT = "[project.drift]\nmin_history = 6\n"


def green(available=6.0, card="NVIDIA L4", test=TEST, **more):
    return engine_log(test, "org/model", card, available, needed=2, **more)


WIDER = green(4.5, graphs=2, capture=2048)


class Branch:
    """Each commit's job prints, if it is ever run, what the last log given for its step says."""

    def __init__(self, story, steps=(GPU,)):
        self.story, self.steps, self.logs = story, steps, {}

    def land(self, count=1, title="A change", *, ran=True, days=0, files=None, **logs):
        """Gives the first commit, which holds the changes. `ran` may name the steps that ran."""
        self.logs |= logs
        shas = []
        for _ in range(count):
            shas.append(self.story.commit("A change") if shas else self.story.commit(title, files, **logs))
            printed = {key: log for key, log in self.logs.items() if ran is True or key in (ran or ())}
            self.build = plant(self.story.pipeline, shas[-1], self.steps, printed, age=timedelta(days=days))
        return shas[0]

    def pull_of(self, sha):
        return next(pull for pull in self.story.github.pulls.values() if pull.sha == sha)

    def push(self, pull, base, **logs):
        """A new commit on a pull request's branch, and its build."""
        git = self.story.git
        sha = git.text(
            "commit-tree", f"{base}^{{tree}}", "-p", base, "-m", f"Push {len(self.story.pipeline.builds)}"
        )
        git.run("update-ref", f"refs/heads/{pull.head}", sha)
        # From a fork whose branch is called `main` too.
        return plant(self.story.pipeline, sha, self.steps, logs, pull_request={"id": str(pull.number)})


def sweep(bot):
    bot.sweep()
    warn_early(bot.context)
    bot.sweep()


def found(bot):
    return bot.context.investigations.newest(100)[::-1]


def series(bot, **wanted):
    return SeriesStore(bot.context.database).page(Filter(PIPELINE, **wanted))


def logs_read(story):
    return [line for line, status in story.buildkite.traffic.seen if line.endswith("/log") and status == 200]
