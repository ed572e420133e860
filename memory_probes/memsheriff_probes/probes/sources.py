"""Which sources a probe may use, and the code that measures with each."""

from collections.abc import Mapping

from memsheriff_probes.engines import BUILT_IN
from memsheriff_probes.probes.request import BadProbeError, Mode, Probe
from memsheriff_probes.probes.result import Source

_FOR_OWN_CODE = {
    Source.GPU: "memsheriff_probes.probes.inside.gpu:GpuProbe",
    Source.SIMULATED: "memsheriff_probes.probes.inside.simulated:SimulatedProbe",
}
_ALLOWED = {
    Mode.AUTO: (Source.GPU, Source.SIMULATED, Source.CONFIG),
    Mode.GPU: (Source.GPU,),
    Mode.SIMULATED: (Source.SIMULATED, Source.CONFIG),
}


def measurers_of(probe: Probe) -> Mapping[Source, str]:
    return BUILT_IN[probe.target].measurers if probe.target in BUILT_IN else _FOR_OWN_CODE


def sources_of(probe: Probe) -> list[Source]:
    """Those that both the probe and its mode allow, the best first."""
    sources = [source for source in _ALLOWED[probe.mode] if source in measurers_of(probe)]
    if not sources:
        raise BadProbeError(f"{probe.target} has no mode {probe.mode}; leave out --mode")
    return sources
