"""The pages in real Chromium."""

import shutil
from contextlib import closing

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

import histories
from conftest import skip_outside_ci
from driver import ACCESS_TOKEN, eventually
from logs import GREEN, OOM, RED
from memsheriff.ingest.builds import poll
from memsheriff.investigate.advance import advance
from memsheriff.triage.intake import triage_waiting
from pages import MARKUP, PAGES, drift, out_of_memory

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        skip_outside_ci("there is no chromium on PATH")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium)) as browser,
    ):
        yield browser


@pytest.fixture
def page(site, browser):
    """It fails the test if the policy blocks anything, a script fails, or another host is asked."""
    faults = []
    with closing(browser.new_page(base_url=site.url, viewport=DESKTOP)) as page:
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(site.url) or faults.append(request.url))
        yield page
    assert faults == []


def sign_in(page, path):
    page.goto(path)
    expect(page.get_by_label("Access token")).to_be_focused()
    page.keyboard.type(ACCESS_TOKEN)
    page.keyboard.press("Tab")
    page.keyboard.type("day shift\n")
    page.wait_for_selector("text=Sign out")
    page.wait_for_load_state()  # the header can show before the script has run


def tab_to(page, name):
    for _ in range(150):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent").strip().startswith(name):
            return
    pytest.fail(f"the keyboard never reaches {name}")


def test_every_page_is_accessible_fits_a_phone_and_shows_markup_as_text(bot, site, page):
    drift(bot, name=f"Kernels {MARKUP}", test=f"tests/test_moe.py::test_fused[{'x' * 90}]", title=MARKUP)
    bot.drafted(MARKUP, {"notes.html": MARKUP})
    bot.restart(max_runs=1)
    out_of_memory(bot, message=f"{OOM} {MARKUP}")
    site.act("/investigations/2", "accept")
    site.act("/projects/sandbox/ci", "pause")
    quoting = [f"/series/{site.api('/series', step='moe')['series'][0]['id']}", *PAGES[:3]]
    quoting += [f"/investigations/{number}" for number in (1, 2, 3)]
    quoting.append(f"/builds/sandbox/ci/{site.api('/builds')['builds'][-1]['number']}")
    eventually(lambda: not site.api("/setup")["is_checking"])
    sign_in(page, "/")

    for path in dict.fromkeys([*PAGES, *quoting, "/series/999", "/sign-in"]):
        page.goto(path)
        page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        assert page.locator("main img").count() == 0
        assert (MARKUP in page.inner_text("main")) == (path in quoting), path
        for size, scheme in ((DESKTOP, "light"), (PHONE, "dark")):
            page.set_viewport_size(size)
            page.emulate_media(color_scheme=scheme)
            found = Axe().run(page).response["violations"]
            serious = [
                (v["id"], v["nodes"][0]["html"]) for v in found if v["impact"] in ("serious", "critical")
            ]
            assert serious == [], (path, scheme)
            assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], path

    page.goto("/series?step=moe")
    name, end = (
        page.locator(selector).first.bounding_box() for selector in ("td .title", "td .long > :last-child")
    )
    assert end["x"] + end["width"] <= name["x"] + name["width"] + 1


def test_an_investigation_updates_live_and_keeps_what_the_reader_opened(bot, site, page):
    culprit, _ = bot.story.regression(GREEN, RED)
    poll(bot.context)
    triage_waiting(bot.context)
    bot.story.pipeline.agent_is_free.clear()  # or the first rerun could be over as soon as it is sent
    advance(bot.context, 1)
    sign_in(page, "/investigations/1")
    expect(page.locator("#strip")).to_contain_text("8 left")
    expect(page.locator("#strip .running")).to_have_count(1)
    page.get_by_text("Traceback and command").click()
    page.get_by_text("Bisect…").click()
    page.get_by_label("Good commit").fill("abc")

    bot.story.pipeline.agent_is_free.set()
    bot.sweep()

    expect(page.locator("#verdict")).to_contain_text(f"Confirmed: {culprit[:10]}")
    expect(page.locator("#strip")).to_contain_text("1 left")
    expect(page.locator("#announcer")).to_contain_text("Confirmed")
    expect(page.get_by_text("pytest reported only")).to_be_visible()
    expect(page.get_by_label("Good commit")).to_have_value("abc")


def test_a_maintainer_works_by_keyboard_alone(bot, site, page):
    drift(bot)
    bot.drafted()
    sign_in(page, "/series")

    page.get_by_label("Search").focus()
    page.keyboard.type("fused available\n")
    page.wait_for_url("**/series?q=fused+available&order=headroom")
    tab_to(page, "test_fused")
    page.keyboard.press("Enter")
    expect(page.locator(".chart.wide")).to_be_visible()
    page.wait_for_load_state()
    tab_to(page, "Accept as baseline")
    page.keyboard.press("Enter")
    expect(page.locator("#moves")).to_contain_text("Accepted by day shift")

    page.goto("/investigations/2")
    tab_to(page, "Dismiss…")
    page.keyboard.press("Enter")
    for key in ("Tab", "ArrowDown", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text("The search is stopped")

    page.goto("/")
    tab_to(page, "Pause")
    page.keyboard.press("Enter")
    expect(page.locator("#projects")).to_contain_text("Paused by day shift")
    assert [entry["action"] for entry in site.api("/activity")["entries"]] == ["pause", "flake", "accept"]


def test_a_form_acts_for_each_person_and_tab_and_answers_where_it_stands(bot, site, page, browser):
    draft = bot.drafted()
    sign_in(page, "/investigations/1")
    with closing(browser.new_page(base_url=site.url)) as other:
        sign_in(other, "/investigations/1")
        for person, good in ((page, "1234567"), (other, "abcdef1")):
            person.get_by_text("Bisect…").click()
            person.get_by_label("Good commit").fill(good)
            person.get_by_label("Bad commit").fill(bot.culprit.sha)
            person.get_by_role("button", name="Bisect").click()
            expect(person.locator("form").get_by_role("alert")).to_contain_text(f"{good} is not one commit")
            expect(person.get_by_label("Good commit")).to_have_value(good)
            expect(person).to_have_url("/investigations/1")

        other.goto("/")
        page.goto("/")
        for person, button in ((page, "Pause"), (page, "Resume"), (other, "Pause")):
            person.get_by_role("button", name=button).click()
            expect(person.get_by_role("status")).to_contain_text(
                "Work on" if button == "Resume" else "Nothing is"
            )
        assert bot.context.overrides.pause()

    page.goto("/investigations/1")
    page.get_by_text("Dismiss…").click()
    page.get_by_label("Because").select_option("fixed")
    page.get_by_label("Its number").fill(f"#{draft.number}")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("form").get_by_role("alert")).to_contain_text("our own draft")
    expect(page.get_by_label("Its number")).to_have_value(f"#{draft.number}")
    page.get_by_label("Because").select_option("flake")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.get_by_role("status")).to_contain_text("Investigation 1, Job gpu: The search is stopped")
    page.reload()
    expect(page.get_by_role("status")).to_have_count(0)
    expect(page.locator(".likeliest li")).to_have_count(0)

    page.goto("/setup")
    expect(page.locator("#heading")).to_contain_text("were asked at")
    before = site.api("/setup")["checked_at"]
    page.get_by_role("button", name="Check again").click()
    eventually(lambda: site.api("/setup")["checked_at"] != before)


def test_forty_red_jobs_fit_a_phone_and_each_count_opens_its_list(bot, site, page):
    expected = histories.seed(site.database, [bot.context.pipeline], 110, 2)
    red = [one for one in expected.values() if "red" in one.states]
    assert len(red) >= 40
    page.set_viewport_size({"width": 320, "height": 740})
    sign_in(page, "/")

    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    titles = page.locator("main h2").all_inner_texts()
    assert [title.rstrip(" 0123456789") for title in titles[:3]] == [
        "Needs a person",
        "Red for memory",
        "Red for other causes",
    ]
    page.locator("#memory h2 a").click()
    expect(page.locator(".row")).to_have_count(sum(one.cause == "memory" for one in red))
