import base64
import re
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from driver import ACCESS_TOKEN, eventually
from logs import GREEN, RED, fails, kv_short, pytest_log
from memsheriff.sandbox.faults import Fault
from memsheriff.store.database import Database

BEARER = {"Authorization": f"Bearer {ACCESS_TOKEN}"}


def every_row(database):
    with database.engine.connect() as connection:
        tables = "select schemaname, tablename from pg_tables where schemaname in ('public', 'dbos')"
        return str(
            [
                connection.exec_driver_sql(f"table {s}.{t}").all()
                for s, t in connection.exec_driver_sql(tables).all()
            ]
        )


def every_page(service, *paths):
    pages, waiting = {}, list(paths)
    while waiting and len(pages) < 40:
        if (path := waiting.pop(0)) not in pages:
            answer = service.get(path, headers=BEARER)
            assert answer.status_code < 400, path
            pages[path] = answer.text
            waiting += re.findall(r'href="(/(?!static)[^"#?]*)', answer.text)
    return str(pages)


def test_planted_secrets_reach_no_log_row_page_or_pull_request(postgresql, story, launch):
    in_the_log = ["hf_" + "Zq7" * 10, "ghp_" + "Xy3" * 12, "planted-in-an-address", "planted-in-a-setting"]
    in_the_build, password = "planted-in-the-build", "planted-for-the-database"
    red = pytest_log(
        fails(
            kv_short(capture=2048, hf_token=in_the_log[0], api_key=in_the_log[3]),
            summary=f"OSError: {in_the_log[1]} cannot read https://bot:{in_the_log[2]}@hub.invalid/model",
        )
    )
    story.configure(mode="propose", one_step="vllm", harmless_env=["DEPLOY"])
    story.ran(gpu=GREEN)
    story.gated()
    story.gated(gpu=f"{red}\n", files={"logs/unused": ""})
    build = story.build(env={"DEPLOY": in_the_build})
    given_us = story.world.settings
    # Both services echo our token in an error, as a careless proxy might.
    story.github.traffic.faults.append(Fault("GET .*/pulls$", 500, message=given_us["github_token"]))
    story.buildkite.traffic.faults.append(Fault("/unblock$", 403, message=given_us["buildkite_token"]))
    url = postgresql.replace("memsheriff@", f"memsheriff:{password}@")
    service = launch("serve", access_token=ACCESS_TOKEN, database_url=url, data_dir="state").ready()
    secret = {"X-Buildkite-Token": story.world.webhook_secret}
    assert service.post("/webhooks/buildkite", json=story.event(build), headers=secret).status_code == 202

    rows = []  # an error is stored only until its task succeeds
    with closing(Database(postgresql)) as database:
        eventually(lambda: rows.append(every_row(database)) or story.github.comments)
        rows.append(every_row(database))

    found = {
        "log": service.log,
        "rows": "".join(rows),
        "pages": every_page(service, "/", "/investigations/1", "/api/v1/investigations/1", "/metrics"),
        "GitHub": str(story.github.received),
        "annotations": str(story.pipeline.annotations),
        "mirror": "".join(file.read_text() for file in Path("state").glob("mirrors/*/[cF]*")),
    }
    assert all("[REDACTED]" in found[place] for place in ("log", "rows", "pages", "GitHub"))
    ours = [value for name, value in given_us.items() if name.endswith(("token", "secret"))]
    for_git = base64.b64encode(f"x-access-token:{given_us['github_token']}".encode()).decode()
    planted = [*in_the_log, in_the_build, password, ACCESS_TOKEN, for_git, *ours]
    assert [(place, one) for place, text in found.items() for one in planted if one in text] == []


def test_a_commit_cannot_make_git_run_a_hook_or_a_filter(origin, cli, tmp_path, monkeypatch):
    ran, script = tmp_path / "ran", tmp_path / "hooks" / "post-checkout"
    script.parent.mkdir()
    script.write_text(f"#!/bin/sh\necho ran >>{ran}\ncat $ANY_FILE\n")
    script.chmod(0o755)
    attributes = {".gitattributes": "* filter=planted diff=planted merge=planted\n"}
    good = origin.commit("Start", attributes | {"status": "0"})
    origin.commit("Break it", {"status": "1"})
    bad = origin.commit("Go on", {"other": "text"})
    (tmp_path / "gitconfig").write_text(
        f'[core]\nhooksPath = {script.parent}\n[filter "planted"]\nsmudge = {script}\nclean = {script}\n'
        f'[diff "planted"]\ntextconv = {script}\ncommand = {script}\n[merge "planted"]\ndriver = {script}\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    Path("red.log").write_text(pytest_log(fails(kv_short())))
    ends = ("--repo", origin.path, "--good", good, "--bad", bad)

    check = (sys.executable, "-Sc", "raise SystemExit(int(open('status').read()))")
    (culprit,) = cli.json("bisect", *ends, "--", *check)["culprits"]
    assert cli.json("suspects", *ends, "--log", "red.log")["suspects"]
    assert cli.json("revert", "--repo", origin.path, culprit["sha"], "--onto", bad)["applies"]

    assert not ran.exists()


def test_a_payload_chooses_no_address_path_or_git_option(story, launch, tmp_path):
    story.ran(gpu=GREEN)
    red = story.ran(gpu=pytest_log(fails(kv_short())))
    elsewhere, trap = f"{story.github.url}/elsewhere", f"--output={tmp_path}/written"
    odd = story.build()
    odd.update(commit=trap, url=elsewhere)
    for job in red["jobs"]:
        job.update(log_url=elsewhere, raw_log_url=elsewhere)
    service = launch("serve").ready()

    for build in (odd, red):
        event = story.event(build | {"url": elsewhere, "commit": trap})
        event["pipeline"]["repository"] = f"{elsewhere}.git"
        secret = {"X-Buildkite-Token": story.world.webhook_secret}
        assert service.post("/webhooks/buildkite", json=event, headers=secret).status_code == 202

    eventually(lambda: "regression" in service.log)
    assert not any("elsewhere" in line for line, _ in story.github.traffic.seen)
    assert not list(tmp_path.glob("written*"))


def test_no_request_that_schemathesis_makes_breaks_the_api(postgresql, story, launch):
    story.configure(poll_seconds=600)
    story.ran(gpu=GREEN)
    story.ran(gpu=RED)
    service = launch("serve", access_token=ACCESS_TOKEN).ready()
    eventually(lambda: service.get("/api/v1/investigations/1", headers=BEARER).status_code == 200)
    schema = schemathesis.openapi.from_url(f"{service.address}/api/v1/openapi.json", headers=BEARER)
    real, answers = {"id": "1", "organisation": "sandbox", "slug": "ci", "number": "101"}, Counter()

    for operation in (found.ok() for found in schema.get_all_operations()):
        if operation.path.endswith("/setup"):  # it takes no input, and starts a check of the tokens
            continue
        cases = st.one_of(
            [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]
        )

        @given(cases, st.booleans())
        @settings(max_examples=20, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        def answers_soundly(case, names_something_real):
            if names_something_real and case.path_parameters:
                case.path_parameters = {name: real[name] for name in case.path_parameters}
            answer = case.call(headers=BEARER)
            case.validate_response(answer, checks=[not_a_server_error, response_schema_conformance])
            answers[answer.status_code] += 1

        answers_soundly()

    assert min(answers[status] for status in (200, 404, 422)) > 5
