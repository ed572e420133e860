import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from driver import eventually, job_of, step
from logs import GREEN, RED, fails, kv_short, pytest_log
from memsheriff.config import load_config, load_settings
from memsheriff.context import Installation
from memsheriff.ingest.builds import poll
from memsheriff.investigate.advance import advance
from memsheriff.sandbox.faults import Fault
from memsheriff.sandbox.world import PIPELINE
from memsheriff.store.database import Database
from memsheriff.store.task_failures import TaskFailures
from memsheriff.store.worker_tables import leases, workers
from memsheriff.triage.intake import triage_waiting

ROOT = Path(__file__).parents[1]


@pytest.fixture
def host(story):
    """Gives the project as one more host sees it: the same database, and a mirror of its own."""
    with ExitStack() as stack:

        def host(name):
            settings = load_settings().model_copy(update={"data_dir": Path(name)})
            installation = Installation(settings, load_config(settings, required=True))
            return stack.enter_context(closing(installation)).contexts[PIPELINE]

        yield host


def short_regression(story, **project):
    story.configure(mode="propose", **project)
    return story.short_regression()


def end_the_leases(url):
    """As if every worker had been silent for longer than `lease_seconds`."""
    with closing(Database(url)) as database:
        for table in (leases, workers):
            database.at_once(table.update().values(expires=0))


def measured(process, name):
    families = text_string_to_metric_families(process.get("/metrics").text)
    return sum(s.value for family in families for s in family.samples if s.name == f"memsheriff_{name}")


def test_a_lock_keeps_hosts_apart(database_url, host):
    contexts, inside, most = [host("a"), host("b")], [], []

    def visit(index):
        with contexts[index % 2].exclusive("runs"):
            inside.append(index)
            threading.Event().wait(0.01)
            most.append(len(inside))
            inside.remove(index)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(visit, range(18)))

    assert most == [1] * 18


def test_hosts_share_buildkites_rate_limit(postgresql, story, host):
    number = story.ran(gpu=GREEN)["number"]
    limit = story.buildkite.limits["rest_user"]
    limit.requests, limit.seconds = 6, 2
    contexts = [host(name) for name in "abc"]
    contexts[0].buildkite.build(PIPELINE, number)

    with ThreadPoolExecutor(9) as pool:
        list(pool.map(lambda context: context.buildkite.build(PIPELINE, number), contexts * 3))

    assert [status for _, status in story.buildkite.traffic.seen] == [200] * 10


def test_hosts_take_turns_at_one_investigation_each_with_its_own_mirror(postgresql, story, host):
    story.configure(mode="propose", one_step="vllm")
    old = story.ran(gpu=GREEN)
    first, behind = host("first"), host("behind")
    behind.mirror.fetch()
    culprit, _ = short_regression(story, one_step="vllm")
    story.build(old["commit"], run=False)  # the newest build is now of a commit that `behind` has
    poll(first)
    triage_waiting(first)

    turns = 0
    while advance(host(f"new-{turns}") if turns else behind, 1):
        story.pipeline.wait()
        turns += 1

    investigation = first.investigations.get(1)
    assert [found.sha for found in investigation.decision.culprits] == [culprit]
    assert investigation.proposal.validation.result == "passed"
    assert len(story.github.opened) == len(story.github.comments) == 1


def test_a_slow_draft_holds_up_no_other_and_the_two_share_the_daily_cap(database_url, story, host):
    story.configure(mode="bisect")
    for key in ("first", "second"):
        story.ran((step(key),), **{key: GREEN})
        story.gated(1, (step(key),))
        story.investigate(story.ran((step(key),), **{key: RED}), "--act")
    story.configure(mode="propose", max_drafts_per_day=1)
    slow, quick = host("slow"), host("quick")
    is_pushing, may_go_on = threading.Event(), threading.Event()
    stall = Fault("POST .*/git-receive-pack", None, then=lambda: (is_pushing.set(), may_go_on.wait(60)))
    story.github.traffic.faults.append(stall)

    with ThreadPoolExecutor(1) as pool:
        overtaken = pool.submit(advance, slow, 1)
        assert is_pushing.wait(60)
        advance(quick, 2)
        may_go_on.set()
        overtaken.result()

    first, second = map(quick.investigations.get, (1, 2))
    assert [pull.number for pull in story.github.opened] == [second.proposal.pull_request]
    assert (first.refusal.rule, first.is_open) == ("daily_cap", True)


def test_the_store_takes_whatever_a_job_can_hold(database_url, story):
    story.ran(gpu=GREEN)
    red = story.ran(gpu=pytest_log(fails(kv_short(model="a\0b", process="(Worker_TP99999999999 pid=7) "))))
    job_of(red).update(name="Job \0 gpu", exit_status=3221225477)  # as Windows reports a crash

    assert story.only(red)["triage"] == "regression"


def test_a_worker_paused_past_its_lease_is_relieved_and_then_writes_nothing(postgresql, story, launch):
    short_regression(story)
    # It has found that there is no comment yet, and hears so only after another worker has written one.
    is_paused = threading.Event()
    look = Fault(
        r"GET .*/issues/\d+/comments", None, then=lambda: (paused.signal(signal.SIGSTOP), is_paused.set())
    )
    story.github.traffic.faults.append(look)
    paused = launch("worker")
    assert is_paused.wait(90)
    end_the_leases(postgresql)

    relief = launch("worker")
    eventually(lambda: story.github.comments)
    paused.signal(signal.SIGCONT)

    eventually(lambda: "lost its lock" in paused.log)
    assert measured(relief, "tasks_taken_over_total") >= 1
    assert len(story.github.opened) == 1
    assert sum(write.endswith("/comments") for write in story.writes) == 1


def test_a_revoked_token_is_reported_and_its_replacement_resumes_the_work(database_url, story, launch):
    short_regression(story)
    refused = launch("worker", github_token="a-revoked-token", log_format="json")
    with closing(Database(database_url)) as database:
        task_failures = TaskFailures(database)
        refused.ready()
        eventually(lambda: [s for s in task_failures.failing() if s.kind == "triage" and s.failures > 1])
        assert all(s.is_denied and "MEMSHERIFF_GITHUB_TOKEN" in s.error for s in task_failures.failing())
        assert refused.get("/readyz").status_code == 200
        refused.terminate()
        refused.wait()

        replaced = launch("worker", log_format="json")

        eventually(lambda: story.github.comments and not task_failures.failing())
    assert ("ERROR", "triage") in [
        (e["level"], e.get("task")) for e in map(json.loads, refused.log.splitlines())
    ]
    opened = next(e for e in map(json.loads, replaced.log.splitlines()) if "Opened the draft" in e["message"])
    assert (opened["project"], opened["investigation"]) == (PIPELINE, 1)


def test_a_task_that_keeps_failing_backs_off_and_holds_up_nothing(story, launch):
    story.configure(poll_seconds=0.1)
    broken = story.ran(gpu=GREEN)
    story.buildkite.traffic.faults.append(Fault(f"/builds/{broken['number']}$", 400, times=10**6))
    service = launch("serve", data_dir="state", public_read=True).ready()
    secret = {"X-Buildkite-Token": story.world.webhook_secret}
    assert service.post("/webhooks/buildkite", json=story.event(broken), headers=secret).status_code == 202
    story.ran(gpu=GREEN)
    story.ran(gpu=RED)

    with closing(Database("sqlite:///state/memsheriff.db")) as database:
        (failure,) = eventually(lambda: [s for s in TaskFailures(database).failing() if s.failures > 5])

    assert (failure.kind, failure.number, failure.is_denied) == ("sync", broken["number"], False)
    assert (failure.retry_at - failure.since).total_seconds() > 3  # 0.05, 0.1, 0.2, 0.4, 0.8 and 1.5 s
    eventually(lambda: "regression" in service.log)
    assert measured(service, "webhooks_total") == 1
    assert f"sandbox/ci, sync {broken['number']}: " in service.get("/").text


def test_sigterm_lets_a_running_task_end(story, launch):
    short_regression(story)
    is_stopping = threading.Event()
    asked = Fault("POST .*/pulls$", None, then=lambda: is_stopping.wait(90))
    story.github.traffic.faults.append(asked)
    worker = launch("worker")
    eventually(lambda: not asked.times)

    worker.signal(signal.SIGTERM)

    eventually(lambda: worker.get("/readyz").status_code == 503)
    is_stopping.set()
    assert worker.wait() == 0
    assert len(story.github.opened) == len(story.github.comments) == 1


def test_sigterm_ends_serve_in_time_though_a_task_hangs_and_webhooks_are_kept_meanwhile(story, monkeypatch):
    build = story.ran(gpu=RED)
    has_ended = threading.Event()
    story.buildkite.traffic.faults.append(hangs := Fault("/log$", None, then=lambda: has_ended.wait(90)))
    service = story.serve(monkeypatch)
    eventually(lambda: not hangs.times)

    service.process.terminate()

    try:
        eventually(lambda: service.get("/readyz").status_code == 503)
        assert service.deliver(story.event(build)).json() == {"status": "accepted"}
        assert service.process.wait(50) == 0  # the log's own timeout is 60 seconds
    finally:
        has_ended.set()


def test_a_task_that_kills_its_worker_backs_off_and_is_shown(story, launch):
    story.configure(poll_seconds=600)
    story.ran(gpu=RED)
    story.buildkite.traffic.faults.append(Fault("/log$", None, times=10**6, then=lambda: worker.kill()))
    for _ in range(3):
        worker = launch("worker", data_dir="state")
        worker.wait()

    service = launch("serve", data_dir="state", public_read=True).ready()

    assert "sandbox/ci, triage: " in (page := service.get("/").text)
    assert "Its worker died while it ran." in page
    eventually(lambda: measured(service, "tasks_unfinished") == 0 < measured(service, "tasks_failing"))
    assert measured(service, "database_up") == 1


def test_a_comment_that_arrives_after_its_replacement_is_removed(database_url, bot):
    bot.drafted()
    (comment,) = bot.github.comments
    late = bot.github.say(comment.issue, comment.body, bot.github.login)
    pasted = bot.github.say(comment.issue, comment.body, "visitor")

    bot.listen()

    assert late not in bot.github.comments
    assert bot.github.comments == [comment, pasted]


def test_investigations_end_rightly_under_faults(postgresql):
    # With a server of its own, since it crashes it.
    command = [ROOT / ".ci/with-postgres", sys.executable, ROOT / "benchmarks/faults.py"]
    options = ["--rounds=1", "--each=2", "--kills=1", "--patience=240"]

    done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stdout + done.stderr
    outcome = json.loads(done.stdout)
    assert (outcome["counts"]["closed drafts"], outcome["counts"]["ended by budget"]) == (1, 1)
    assert {"kill", "pause", "fill disk", "terminate", "restart postgresql"} <= outcome["faults"].keys()
