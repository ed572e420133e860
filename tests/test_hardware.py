import pytest

from logs import GREEN, RED, gib
from memsheriff.model.ci import Job
from memsheriff.model.hardware import hardware_of, same_hardware
from memsheriff.model.observations import Log
from memsheriff.model.subject import failures_of
from memsheriff_probes.facts import LogFacts

H200 = "NVIDIA H200"


def job(state="passed", **fields):
    return Job("id", 1, "sha", "script", "gpu", "gpu", "Job", state, **fields)


def ran_on(card, memory, queue):
    return job(queue=queue), LogFacts(hardware=card, card_memory=memory and gib(memory))


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ((H200, 140.4, "old"), (H200, 139.8, "new"), True),
        ((H200, None, "old"), (H200, 139.8, "new"), True),
        ((H200, 139.8, "gpu"), (H200, 32.5, "gpu"), False),
        ((H200, 16, "gpu"), (H200, 32.5, "gpu"), False),
        ((H200, None, "h200"), (H200, 16, "h200_18gb"), False),
        ((H200, None, "h200_35gb"), (H200, None, "h200_18gb"), False),
        ((H200, None, "h200_18gb"), (H200, 16, "h200_18gb"), True),
        ((None, 16, "gpu"), (None, 32.5, "gpu"), False),
        (("NVIDIA L4", 22, "gpu"), ("NVIDIA A10G", 22, "gpu"), False),
    ],
)
def test_hardware_is_the_card_and_its_memory(one, other, is_same):
    assert same_hardware(*ran_on(*one), *ran_on(*other)) is is_same


@pytest.mark.parametrize(
    ("seen", "name"),
    [
        ((H200, 140.4, "h200"), H200),
        ((H200, 32.49, "h200_35gb"), f"{H200}:32.5GiB"),
        ((H200, None, "h200_18gb"), f"{H200} 18gb"),
        ((None, None, "tpu"), "tpu"),
    ],
)
def test_the_name_that_a_series_has_for_it(seen, name):
    assert hardware_of(*ran_on(*seen)) == name


@pytest.mark.parametrize("reason", [None, "agent_stop"])
@pytest.mark.parametrize(
    ("status", "cause"), [(-7, "host_oom"), (-10, "infrastructure"), (-1, "infrastructure")]
)
def test_the_exit_statuses_of_kubernetes(status, cause, reason):
    (failure,) = failures_of(job("failed", exit_status=status, signal_reason=reason), Log(LogFacts()))
    assert failure.cause == cause


def test_a_run_that_drew_another_card_from_the_same_queue_is_tried_again(story):
    story.configure(mode="bisect")
    story.ran(gpu=GREEN)
    story.gated()
    (culprit,) = story.gated(gpu=RED.replace("NVIDIA L4", "Tesla T4"), gpu_retry=RED)

    found = story.only(story.ran(gpu=RED), "--act")

    assert (found["verdict"], found["range"]) == ("confirmed", [culprit])
