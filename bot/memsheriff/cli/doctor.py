"""`memsheriff doctor`."""

from contextlib import closing
from dataclasses import asdict
from typing import Annotated

import typer

from memsheriff.cli.common import AsJson, configuration, print_json, show


def doctor(
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit 1 if a check fails or cannot be made.")
    ] = False,
    send_test: Annotated[bool, typer.Option("--send-test", help="Send each channel a test message.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check the configuration, the tokens and the last webhook. Only --send-test writes anything outside."""
    from memsheriff.context import Installation
    from memsheriff.doctor.findings import as_document
    from memsheriff.doctor.local import local_checks
    from memsheriff.doctor.remote import remote_checks

    with closing(Installation(*configuration())) as installation:
        checks = [*remote_checks(installation), *local_checks(installation, send_test=send_test)]
    is_well = all(check.passed for check in checks)
    if as_json:
        print_json({"ok": is_well, "checks": [asdict(check) for check in checks]})
    else:
        show(as_document(checks))
    if exit_code and not is_well:
        raise typer.Exit(1)
