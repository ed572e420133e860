"""Tries again after pauses. Once they are used up, the last result or error stands."""

from collections.abc import Callable, Sequence

import tenacity

from memsheriff.edges import clock


def retrying(
    when: tenacity.retry_base, pauses: Sequence[float], sleep: Callable[[float], None] = clock.sleep
) -> tenacity.Retrying:
    return tenacity.Retrying(
        retry=when,
        stop=tenacity.stop_after_attempt(len(pauses) + 1),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, pauses or [0])),
        sleep=sleep,
        retry_error_callback=lambda last: last.outcome and last.outcome.result(),
    )
