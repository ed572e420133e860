"""How the checks read."""

from collections import Counter
from collections.abc import Sequence

from memsheriff.doctor.check import Check, Health
from memsheriff.text.document import Block, Bullets, Document, Heading, Paragraph, Strong, Text, with_code
from memsheriff.text.figures import count


def tally(checks: Sequence[Check]) -> str:
    found = Counter(check.health for check in checks)
    troubles = [count(found[health], health) for health in (Health.PROBLEM, Health.WARNING) if found[health]]
    missed = sum(not check.was_made for check in checks)
    not_made = f" {count(missed, 'check')} could not be made." if missed else ""
    return f"{' and '.join(troubles)}.{not_made}" if troubles else "Every check passes."


def by_project(checks: Sequence[Check]) -> dict[str, list[Check]]:
    groups: dict[str, list[Check]] = {}
    for check in sorted(checks, key=lambda check: check.project or ""):
        groups.setdefault(check.project or "This installation", []).append(check)
    return groups


def as_document(checks: Sequence[Check]) -> Document:
    blocks: list[Block] = []
    for title, group in by_project(checks).items():
        blocks += [Heading(title), Bullets(tuple(map(_line, group)))]
    return (*blocks, Paragraph(Strong(tally(checks))))


def _line(check: Check) -> Text:
    mark = "ok" if check.health is Health.OK else Strong(check.health.upper())
    return (mark, f"  {check.name}: ", with_code(f"{check.detail} {check.advice or ''}".strip()))
