"""The host's own memory. These figures are RAM, so none of them is a reading."""

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Message, Role

MESSAGES = (
    # The shell says this of any SIGKILL, such as a script's own clean-up, so any other error comes first.
    Message("line {}:  {} Killed", Cause.HOST_OOM, name="killed", role=Role.AFTERMATH),
    # torchrun's summary also lists the ranks that it killed itself, after one had failed.
    Message("exitcode  : -9 (pid", Cause.HOST_OOM, name="killed", role=Role.AFTERMATH),
    *(
        Message(wording, Cause.HOST_OOM, name="killed")
        for wording in (
            "ut of memory: Kill{ed|} process {}",
            "killed due to the node running low on memory",
            "killed due to memory pressure (OOM)",
            "failed (exitcode: -9)",  # torchrun, of the first rank to end
        )
    ),
    *(
        Message(wording, Cause.HOST_OOM, name="killed", role=Role.RAISED)
        for wording in (
            "terminated with signal SIGKILL",
            "died with <Signals.SIGKILL",
            "killed by signal: Killed",
        )
    ),
    Message("[Errno 12] Cannot allocate memory", Cause.HOST_OOM, name="allocation", role=Role.RAISED),
)
