"""vLLM's built-in probes. `inside` is the child's part, and the only one that imports torch or vLLM."""

from memsheriff_probes.engines.vllm.environment import ENVIRONMENT
from memsheriff_probes.engines.vllm.knobs import check_arguments, check_knobs
from memsheriff_probes.engines.vllm.output import failing_engine, with_engine_output
from memsheriff_probes.probes.built_in import BuiltIn
from memsheriff_probes.probes.result import Source

_INSIDE = f"{__name__}.inside"

CONFIG = BuiltIn(
    "vllm-config", {Source.CONFIG: f"{_INSIDE}.config:ConfigProbe"}, check_knobs, failing_engine, ENVIRONMENT
)
ENGINE = BuiltIn(
    "vllm-engine",
    {Source.GPU: f"{_INSIDE}.on_gpu:EngineOnGpu", Source.SIMULATED: f"{_INSIDE}.simulated:SimulatedEngine"},
    check_arguments,
    failing_engine,
    ENVIRONMENT,
    with_engine_output,
    needs_model=True,
)
