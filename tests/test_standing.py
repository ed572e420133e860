"""The overview, the lists and the API count alike, and the search finds what they show."""

import re
from html import unescape
from urllib.parse import parse_qsl, urlsplit

import pytest

import histories
from driver import ACCESS_TOKEN, step
from logs import GREEN, OOM, error, fails, pytest_log
from memsheriff.model.standing import Group, kind_of_failure
from memsheriff_probes.facts import Cause
from pages import dashboard, drift

PROJECTS = ("sandbox/ci", "sandbox/amd")
COUNTS = re.compile(r'data-count="(\d+)" href="([^"]+)"')


def linked(html):
    return [int(number) for number in re.findall(r'href="/investigations/(\d+)"', html)]


@pytest.mark.parametrize(("seed", "size"), [(1, 4), (2, 70)])
def test_every_count_on_the_overview_is_its_lists_and_the_apis(database_url, bot, monkeypatch, seed, size):
    monkeypatch.setenv("MEMSHERIFF_ACCESS_TOKEN", ACCESS_TOKEN)
    bot.restart(extra='[[project]]\npipeline = "sandbox/amd"\nrepository = "sandbox/miniserve"')
    expected = histories.seed(bot.context.database, PROJECTS, size, seed)

    def those(state=None, cause=None, project=None):
        return [
            number
            for number, one in sorted(expected.items(), reverse=True)
            if state in (None, *one.states) and cause in (None, one.cause) and project in (None, one.project)
        ]

    with dashboard() as site:
        for one in site.api("/investigations", limit=100)["investigations"]:
            assert (set(one["states"]), one["cause"]) == (
                expected[one["id"]].states,
                expected[one["id"]].cause,
            )

        for only in ({}, {"project": PROJECTS[1]}):
            page, overview = (
                site.get("/" + (f"?project={PROJECTS[1]}" if only else "")).text,
                site.api("/overview", **only),
            )
            counts = set(COUNTS.findall(page))
            assert len(counts) >= 4
            for shown, address in ((int(shown), unescape(address)) for shown, address in counts):
                wanted = dict(parse_qsl(urlsplit(address).query))
                listed = site.api("/investigations", limit=100, **wanted)
                assert wanted.get("project") == only.get("project")
                assert [one["id"] for one in listed["investigations"]] == those(**wanted), address
                assert shown == listed["total"] == len(those(**wanted)), address
                assert linked(site.get(f"{address}&limit=100").text) == those(**wanted), address

            for state in (Group.WAITING, Group.RED, Group.FIXING):
                assert overview[state]["total"] == len(those(state, **only))
            assert (overview["searching"], overview["set_aside"]) == (
                len(those("open", **only)),
                len(those("set_aside", **only)),
            )
            assert sum(group["total"] for group in overview["causes"]) == len(those("red", **only))
            assert all(expected[one["id"]].states == {"closed"} for one in overview["recent"])
            drafts = {number for number in those(**only) if expected[number].is_drafted}
            assert set(linked(page)[: len(drafts)]) == drafts
            assert set(those("red", "memory", **only)) <= set(linked(page))


@pytest.mark.parametrize(
    ("signature", "kind"),
    [
        ("capture_oom:out of memory", "memory"),
        ("device_busy:free memory", "memory"),
        ("infrastructure:agent-lost", "infrastructure"),
        ("test_failure:torch._dynamo.exc.InternalTorchDynamoError: no", "InternalTorchDynamoError"),
        ("test_failure:KeyError in forward", "KeyError"),
        ("test_failure:assert N == N", "AssertionError"),
        ("test_failure:exit status 2", "exit status"),
        ("test_failure:Tests failed", "other"),
    ],
)
def test_failures_are_grouped_by_the_class_of_their_error(signature, kind):
    assert kind_of_failure(Cause(signature.partition(":")[0]), signature) == kind


def test_the_search_finds_what_the_pages_show_and_nothing_else(bot, site):
    drifted = drift(bot)
    steps = (step("one", log="big", label="Vision (Extended) Über"), step("two", log="big"))
    bot.story.ran(steps, big=GREEN)
    (culprit,) = bot.story.gated(
        1, steps, title="Pad the images", big=pytest_log(fails(error(OOM, "forward")))
    )
    bot.story.build(steps=steps)
    bot.sweep()
    row = site.api("/investigations")["investigations"][0]
    pull = next(pull.number for pull in bot.github.pulls.values() if pull.sha == culprit)
    assert row["title"].endswith("and 1 more job")

    finds = {
        "CUDA out of memory": [2],
        '"CUDA out of memory"': [2],
        "OutOfMemoryError": [2],
        row["title"]: [2],
        "Vision (Extended) Über": [2],
        row["finding"]: [2],
        row["kind"]["text"]: [2],
        "pad the images": [2],
        f"#{pull}": [2],
        f"#{drifted.number}": [1],
        "CUDA graphs": [1],
        **{word: [] for word in ("sha", "confidence", "delta", "null", "series", f"#{pull // 10}", "%", "{")},
    }

    assert {
        q: [one["id"] for one in site.api("/investigations", q=q)["investigations"]] for q in finds
    } == finds
    assert {one["metric"] for one in site.api("/series", q="CUDA graphs")["series"]} == {
        "cudagraph_memory_estimate"
    }
