"""Where the card's memory goes."""

from dataclasses import dataclass

from miniserve.catalogue import GIB, MIB, MODELS
from miniserve.config import Config

CONTEXT = 0.62 * GIB
CAPTURE_SCRATCH_PER_TOKEN = 2.6 * MIB


@dataclass(frozen=True)
class Plan:
    weights: float
    non_torch: float
    activation: float
    graphs: float
    kv_available: float
    kv_needed: float
    capture_scratch: float
    unreserved: float


def plan(config: Config, card: float) -> Plan:
    model, captured = MODELS[config.model], config.max_cudagraph_capture_size
    activation = (config.max_num_batched_tokens + 2 * captured) * model.activation_per_token
    graphs = captured * model.graph_per_token
    budget = card * config.gpu_memory_utilization
    return Plan(
        weights=model.weights,
        non_torch=CONTEXT,
        activation=activation,
        graphs=graphs,
        kv_available=budget - model.weights - CONTEXT - activation - graphs,
        kv_needed=config.max_model_len * model.kv_per_token,
        capture_scratch=captured * CAPTURE_SCRATCH_PER_TOKEN,
        unreserved=card - budget,
    )
