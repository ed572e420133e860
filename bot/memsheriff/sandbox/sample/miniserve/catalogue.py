"""The cards and models that the engine knows. All figures are invented."""

from dataclasses import dataclass

KIB, MIB, GIB = 2**10, 2**20, 2**30

CARDS = {
    "NVIDIA L4": 22.05 * GIB,
    "NVIDIA H200": 139.8 * GIB,
    "NVIDIA B200": 178.35 * GIB,
    "TPU v6e": 31.25 * GIB,
    "AMD Instinct MI300X": 192 * GIB,
}


@dataclass(frozen=True)
class Model:
    weights: float
    kv_per_token: float
    activation_per_token: float
    graph_per_token: float
    kv_groups: int = 1


MODELS = {
    "sample/tiny-1b": Model(2.3 * GIB, 32 * KIB, 60 * KIB, 0.3 * MIB),
    "sample/chat-8b": Model(15.0 * GIB, 128 * KIB, 150 * KIB, 0.9 * MIB),
    "sample/hybrid-8b": Model(15.0 * GIB, 128 * KIB, 150 * KIB, 0.9 * MIB, kv_groups=2),
    "sample/chat-60b": Model(114.6 * GIB, 168 * KIB, 260 * KIB, 2.5 * MIB),
}
