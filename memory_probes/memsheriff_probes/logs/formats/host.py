"""The host's own memory. These figures are RAM, so none of them is a reading."""

import re

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Context, Message, Role, host_allocation

_SHARED = re.compile(r"/dev/shm|/shm\.h|SemLock|shared_memory|shm_open|_share_fd_cpu_|_new_shared")
_LAST_FRAMES = 600  # bytes


def _is_shared_memory(error: Context) -> bool:
    """/dev/shm is RAM, though it fills up like a disk."""
    frames = error.above()[-_LAST_FRAMES:].decode(errors="replace").partition('File "')[2]
    return _SHARED.search(frames + error.line) is not None


def _is_pythons_own(error: Context) -> bool:
    """One whose message begins on a later line is a library's, and may be about the card."""
    return re.match(r"(?:[\w.]+\.(?:_Array|Arrow))?MemoryError\b(?!:\s*$)", error.line) is not None


MESSAGES = (
    # The shell says this of any SIGKILL, such as a script's own clean-up, so any other error comes first.
    Message("line {}:  {} Killed", Cause.HOST_OOM, name="killed", role=Role.CONSEQUENCE),
    # torchrun's summary also lists the ranks that it killed itself, after one had failed.
    Message("exitcode  : -9 (pid", Cause.HOST_OOM, name="killed", role=Role.CONSEQUENCE),
    # Old Slurm also says this of a job whose page cache touched the limit, and that went on.
    Message("memory limit at some point", Cause.HOST_OOM, name="killed", role=Role.CONSEQUENCE),
    *(
        Message(wording, Cause.HOST_OOM, name="killed")
        for wording in (
            "ut of memory: Kill{ed|} process {}",
            "killed due to the node running low on memory",
            "killed due to memory pressure (OOM)",
            "failed (exitcode: -9)",  # torchrun, of the first rank to end
            "exits with return code = -9",  # DeepSpeed, likewise
            "The exit codes of the workers are {...}SIGKILL",  # joblib
            "scheduler died during initialization (exit code: -9)",  # SGLang
            "] Exit code: -9",
            "Detected {} oom{_|-}kill event",  # Slurm
            "task {}: Out Of Memory",
            "tasks {...}: Out Of Memory",
            "Exceeded {job|step} memory limit",
            "exceeded {virtual |}memory limit ({} > {}), {being killed|cancelling it}",
            "Killed signal terminated program",  # GCC, of its compiler
            "TERM_MEMLIMIT: job killed",  # LSF
            "has been killed by the OOM killer",  # systemd
            "Failed with result 'oom-kill'",
            "{Reason|reason}: {    |   |}OOMKilled",  # Kubernetes
            "{}/{}{...} OOMKilled ",  # a row of `kubectl get pods`
            "The node was low on resource: memory",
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
    host_allocation("{[Errno 12]|:} Cannot allocate memory", Role.RAISED),
    host_allocation("ObjectStoreFullError", Role.RAISED),  # Ray's
    host_allocation("memory allocation of {} failed"),  # Rust's
    host_allocation("MemoryError", Role.RAISED, _is_pythons_own),
    host_allocation("Unable to allocate {...} for an array with shape", Role.RAISED),  # NumPy's, passed on
    host_allocation("std::bad_alloc"),
    *(
        host_allocation(wording)
        for wording in (  # of the compilers that build kernels
            "virtual memory exhausted",
            "out of memory allocating {} after a total of",
            "{catastrophic error|LLVM ERROR}{ |}: out of memory",
            "fatal   : Memory allocation failure",
        )
    ),
    Message("o space left on device", Cause.HOST_OOM, name="shared-memory", only_if=_is_shared_memory),
    *(
        Message(wording, Cause.HOST_OOM, name="shared-memory")
        for wording in (
            "caused by insufficient shared memory",  # PyTorch's data loader
            "workers are out of shared memory",
            "unable to write to file </torch_",
            "unable to allocate shared memory(shm)",
            "Error while creating shared memory segment {/dev/shm|nccl-shm}",  # NCCL
            "failed to extend /dev/shm",
        )
    ),
)
