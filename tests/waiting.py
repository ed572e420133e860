"""Waits for what another thread or process is to do."""

import time


def eventually(condition, seconds=90):
    deadline, pause = time.monotonic() + seconds, 0.05
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
        pause = min(1.3 * pause, 0.4)  # asking takes the time that the other side needs
    return result
