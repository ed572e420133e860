"""The engines that have built-in probes. A new probe is a `BuiltIn`, and a line here."""

from memsheriff_probes.engines import vllm

BUILT_IN = {
    probe.name: probe
    for probe in (
        vllm.CONFIG,
        vllm.ENGINE,
    )
}
