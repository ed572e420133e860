from contextlib import closing

import pytest

from driver import ACCESS_TOKEN, eventually, step
from logs import BROKEN, GREEN, RED, TEST, engine, fails, gib, kv_short, passes, pytest_log
from memsheriff.config import load_config, load_settings
from memsheriff.context import Installation
from memsheriff.model.errors import OutsideError
from memsheriff.sandbox.faults import Fault
from memsheriff.service.attempts import attempt
from memsheriff.service.queue import Kind, Task
from pages import PAGES, Dashboard, dashboard, drift, out_of_memory, words
from warning import found, sweep


@pytest.fixture
def site(bot, monkeypatch):
    monkeypatch.setenv("MEMSHERIFF_ACCESS_TOKEN", ACCESS_TOKEN)
    with dashboard() as served:
        yield served


def ids(group):
    return [entry["id"] for entry in group["entries"]]


def test_each_empty_page_says_what_to_do_next(site):
    advice = ("memsheriff investigate", "memsheriff investigate", "memsheriff backfill", "/memsheriff help")

    for path, command in zip(PAGES, advice, strict=False):
        assert command in site.text(path)
    assert "Clear the filters" in site.text("/series?q=anything")


def test_the_overview_warns_until_buildkite_has_answered(bot, site):
    assert "Buildkite has not been reached" in site.text("/")
    assert "first poll has not ended" in site.text("/")

    bot.story.buildkite.traffic.faults.append(Fault("/builds$", status=404))
    settings = load_settings()
    with closing(Installation(settings, load_config(settings, required=True))) as installation:
        attempt(installation, Task(Kind.POLL, bot.context.pipeline), bot.sweep)

    assert "404" in site.api("/overview")["projects"][0]["poll_error"]
    assert "Buildkite answered 404" in site.text("/")

    bot.sweep()  # the pipeline has no build yet

    assert "Nothing is red" in site.text("/")
    assert "never listed" not in site.text("/")


def test_the_set_up_does_not_call_a_failing_poll_good(bot, site):
    bot.story.ran(gpu=GREEN)
    bot.sweep()
    bot.story.buildkite.traffic.faults.append(Fault("/builds$", status=404, times=100))
    for _ in range(3):
        attempt(bot.installation, Task(Kind.POLL, bot.context.pipeline), bot.sweep)

    poll = eventually(lambda: not (setup := site.api("/setup"))["is_checking"] and setup["checks"][-1])

    assert (poll["name"], poll["health"]) == ("Poll", "problem")
    assert poll["detail"].startswith("3 polls in a row failed")
    assert "Nothing was red when Buildkite last answered" in site.text("/")


def test_the_overview_follows_a_failure_from_red_to_mended(bot, site):
    draft = bot.drafted()

    overview = site.api("/overview")
    (entry,) = overview["waiting"]["entries"]
    assert entry["is_red"]
    assert overview["red"] == {"total": 1, "entries": [], "elsewhere": 1}
    assert f"#{draft.number}" in entry["next_step"]
    assert "from 512" in entry["why"]
    assert overview["record"]["hit_rate"] is None
    assert "1 failure still red" in site.text("/")

    bot.story.ran(gpu=GREEN)
    bot.sweep()

    overview = site.api("/overview")
    assert (overview["waiting"]["total"], overview["red"]["total"]) == (0, 0)
    assert overview["recent"][0]["status"]["text"] == "Fixed"
    assert overview["record"]["hit_rate"] == 1
    (blame,) = bot.context.blames.of_investigation(1)
    assert (
        overview["record"]["seconds_to_culprit"]
        == (blame.blamed_at - bot.investigation.opened_at).total_seconds()
        > 0
    )


def test_neither_a_flake_nor_a_proposals_green_run_hides_what_is_red(bot, site):
    bot.restart(one_step="vllm")
    steps = (step("net"),)
    bot.story.ran(steps, net=GREEN)
    bot.story.retry(bot.story.ran(steps, net=BROKEN, net_retry=GREEN), "net")
    bot.sweep()
    bot.drafted()

    (red,) = site.api("/investigations", state="red")["investigations"]
    detail = site.api(f"/investigations/{red['id']}")

    assert red["jobs"] == ["Job gpu"]
    assert detail["proposal"]["validation"]["trial"] == "passed"
    assert [
        (bar["title"], bar["parts"]["kv_cache_available"]["bytes"]) for bar in detail["memory"]["bars"]
    ] == [
        ("Baseline", gib(6)),
        ("Red", gib(1)),
        ("Fixed", gib(6)),
    ]
    assert "diff --git" in detail["proposal"]["patch"]
    assert "<del>-" in site.get(f"/investigations/{red['id']}").text


def test_an_investigation_shows_the_belief_narrow_and_marks_the_line(bot, site):
    culprit, _ = bot.story.regression(GREEN, RED)
    bot.sweep()

    detail = site.api("/investigations/1")

    first, *_, last = detail["strip"]["rounds"]
    assert (first["title"], first["left"], last["left"]) == ("From CI", 8, 1)
    assert first["chances"] == pytest.approx([first["chances"][0]] * 8, abs=0.02)
    assert [mark["outcome"] for mark in first["marks"]] == ["good", "bad"]
    assert len(detail["strip"]["rounds"]) == detail["runs"] + 1
    assert max(detail["strip"]["commits"], key=lambda commit: commit["chance"])["sha"] == culprit
    *_, read, marked = detail["excerpts"][0]["lines"]
    assert read["text"] == "KV cache available 1.00 GiB"
    log = bot.story.pipeline.logs[detail["excerpts"][0]["job_id"]].decode()
    assert marked["text"] in log.split("\n")[marked["line"] - 1]
    assert "<mark>ValueError: To serve" in site.get("/investigations/1").text


def test_a_stopped_search_names_its_rule_and_goes_on_at_a_retry(bot, site):
    bot.restart(max_runs=1)
    out_of_memory(bot)

    assert "budget" in site.api("/overview")["waiting"]["entries"][0]["next_step"]
    assert [moment["rule"] for moment in site.api("/investigations/1")["timeline"] if moment["rule"]] == [
        "budget"
    ]

    for page in map(site.text, ("/", "/investigations/1")):
        assert "The budget of 1 rerun is spent. Retry or" in page
        assert "/memsheriff" not in page

    assert site.act("/investigations/1", "retry", by="night shift").status_code == 200
    bot.sweep()

    detail = site.api("/investigations/1")
    assert detail["runs"] > 1
    assert any("night shift asked for retry" in moment["text"] for moment in detail["timeline"])


def test_an_action_does_not_wait_for_the_next_sweep(bot, monkeypatch):
    draft = bot.drafted()
    bot.restart(poll_seconds=3600)
    service = bot.story.serve(monkeypatch, webhooks=False)
    site = Dashboard(service.url, bot.context.database)
    eventually(lambda: 'kind="follow",outcome="done"' in service.get("/metrics").text)  # of the first sweep

    with site.visitor:
        site.act("/investigations/1", "retry").raise_for_status()
        eventually(lambda: not bot.investigation.is_open)
        site.act("/investigations/1", "dismiss").raise_for_status()
        eventually(lambda: draft.state == "closed")


def test_a_step_that_keeps_failing_needs_a_person(bot, site):
    bot.story.regression(GREEN, RED)
    bot.story.buildkite.traffic.faults.append(Fault("/unblock$", times=100))
    with pytest.raises(OutsideError):
        bot.sweep()

    (entry,) = site.api("/overview")["waiting"]["entries"]

    assert entry["status"]["text"] == "Keeps failing"
    assert "Buildkite answered" in entry["next_step"]


def test_a_series_labels_its_step_and_can_be_accepted(bot, site):
    pull = drift(bot)

    overview = site.api("/overview")
    (tightest,) = overview["closest"]
    path = f"/series/{tightest['id']}"
    series = site.api(path)
    assert (overview["red"]["total"], ids(overview["drifting"])) == (0, [1])
    assert tightest["headroom"] == pytest.approx(gib(1), rel=0.01)
    assert [(move["label"], move["before"], move["after"]) for move in series["moves"]] == [
        (f"#{pull.number}", gib(9), gib(6))
    ]
    for page in (path, "/investigations/1"):
        assert f"#{pull.number} −3.00 GiB" in site.text(page)
    assert "Failure line ≈ 5.00 GiB" in site.text(path)

    assert site.act("/investigations/1", "accept").status_code == 200
    sweep(bot)

    assert site.api(path)["moves"][0]["state"] == "accepted"
    assert site.api("/overview")["drifting"]["total"] == 0
    assert site.act("/investigations/1", "accept").json()["rule"] == "nothing_to_accept"


def test_a_series_labels_the_culprit_of_its_own_tests_failure(bot, site):
    bystander = pytest_log(passes(engine(), "tests/test_b.py::test_other"))
    culprit, _ = bot.story.regression(bystander + GREEN, bystander + RED)
    sweep(bot)
    label = f"#{bot.investigation.commit(culprit).pull_request}"

    listed = site.api("/series", metric="kv_cache_available")["series"]
    paths = {one["test"] == TEST: f"/series/{one['id']}" for one in listed}

    (breakage,) = site.api(paths[True])["breakages"]
    assert (breakage["label"], breakage["position"]) == (
        label,
        bot.context.mirror.history().position[culprit],
    )
    assert f"{label} broke the test" in site.text(paths[True])
    assert label not in site.text(paths[False])

    site.act("/investigations/1", "dismiss", ground="flake")

    assert label not in site.text(paths[True])


def test_every_list_is_filtered_and_paged(bot, site):
    drift(bot)
    culprit = out_of_memory(bot, commits=2)
    for action in ("pause", "resume", "pause"):
        site.act("/projects/sandbox/ci", action)

    def investigations(**query):
        return [one["id"] for one in site.api("/investigations", **query)["investigations"]]

    def pages(path, key, cursor, limit):
        items, query = [], {}
        while True:
            page = site.api(path, limit=limit, **query)
            items += page[key]
            if page[f"next_{cursor}"] is None:
                return items
            query = {cursor: page[f"next_{cursor}"]}

    assert investigations(q="VISION") == investigations(q=culprit[:8]) == investigations(state="red") == [2]
    assert investigations(q="test_fused") == investigations(triage="drift") == [1]
    assert investigations(verdict=found(bot)[1].decision.verdict.value, triage="regression") == [2]
    assert investigations(verdict="no_culprit") == []
    assert investigations(q="%") == []
    assert {one["step"] for one in site.api("/series", hardware="NVIDIA H100", model="")["series"]} == {"moe"}
    assert site.api("/series", project="sandbox/ci", step="moe", q="weights")["total"] == 1
    assert [one["id"] for one in pages("/investigations", "investigations", "before", 1)] == [2, 1]
    assert pages("/series", "series", "offset", 2) == site.api("/series")["series"]
    assert [one["action"] for one in pages("/activity", "entries", "before", 2)] == [
        "pause",
        "resume",
        "pause",
    ]
    path = f"/series/{site.api('/series')['series'][0]['id']}"
    assert len({point["commit"] for point in pages(path, "points", "before", 4)}) == 11


def test_no_query_count_grows_with_the_rows_shown(bot, site):
    drift(bot)
    out_of_memory(bot, commits=2)
    site.act("/projects/sandbox/ci", "resume")
    lists = ["/", "/investigations", "/series", "/activity", "/api/v1/overview", "/api/v1/investigations"]
    few = [site.queries(path) for path in (*lists, "/investigations/2", "/series/1?limit=2")]

    drift(bot, "lora")
    out_of_memory(bot, "small", commits=4, message="TypeError: no such argument")
    steps = (step("one", log="gpu"), step("two", log="gpu"))
    bot.story.short_regression(
        GREEN, pytest_log(fails(kv_short()), fails(kv_short(), test=f"{TEST}_too")), steps
    )
    bot.sweep()
    bot.story.ran(steps)
    bot.sweep()
    site.act("/projects/sandbox/ci", "resume")

    everyone = found(bot)
    largest = max(everyone, key=lambda one: len(bot.context.investigations.failures(one.id)))
    assert len(everyone) >= 5
    assert len(bot.context.investigations.failures(largest.id)) > 2
    assert [site.queries(path) for path in (*lists, f"/investigations/{largest.id}", "/series/1")] == few


@pytest.mark.parametrize("prefix", ["", "/api/v1"])
def test_an_unknown_id_gets_404_and_a_bad_filter_422(site, prefix):
    answers = {
        "/investigations/7": (404, "no investigation"),
        f"/series/{10**30}": (404, "no series"),
        "/series/%00": (404, "no series"),
        "/nowhere": (404, "nothing at this address"),
        "/investigations?state=purple": (422, "'waiting', 'red'"),
        "/investigations?before=x": (422, "before"),
        "/investigations?limit=1000": (422, "100"),
        "/investigations?q=%00": (422, "malformed"),
        "/series?hardwear=L4": (422, "no such filter"),
        "/series?project=other/ci": (422, "sandbox/ci"),
        f"/series?offset={10**30}": (422, "offset"),
        "/activity?before=-1": (422, "before"),
    }

    for path, (status, hint) in answers.items():
        answer = site.get(prefix + path)
        assert answer.status_code == status, path
        assert hint in (answer.json()["detail"] if prefix else words(answer)), path


def test_the_api_describes_itself(site):
    described = site.api("/openapi.json")

    assert {path.removeprefix("/api/v1/").partition("/")[0] for path in described["paths"]} == {
        *("overview", "investigations", "builds", "series", "activity", "setup", "projects")
    }
    assert "strip" in described["components"]["schemas"]["Detail"]["properties"]
