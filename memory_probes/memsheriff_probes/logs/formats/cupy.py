"""CuPy. Its second figure is what its pool holds, and not the card's size."""

from memsheriff_probes.logs.messages import Role, allocation

MESSAGES = (
    allocation("Out of memory allocating {oom_requested}"),
    allocation("out of memory to allocate {oom_requested}"),
    allocation("cupy.cuda.memory.OutOfMemoryError", role=Role.RAISED),
)
