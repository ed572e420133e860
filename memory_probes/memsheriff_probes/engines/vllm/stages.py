"""Puts the measurements of a pipeline's stages together, as vLLM's log would show them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from memsheriff_probes.probes.result import Figure, Measurement

# vLLM prints the other figures for its first rank alone.
_WORST: dict[str, Callable[[Iterable[float]], float]] = {
    "kv_cache_tokens": min,
    **dict.fromkeys(
        ("peak_activation", "startup_peak_memory", "warm_up_peak_memory", "serving_peak_memory"), max
    ),
}
_FOR_EACH_STAGE = ("weights", "peak_activation", "kv_cache_available", "kv_cache_needed", "cudagraph_memory")


def of_pipeline(stages: Sequence[Measurement]) -> Measurement:
    """The first stage that fails, if one does. Each stage's own figures are named `stage_NUMBER.METRIC`."""
    if len(stages) == 1:
        return stages[0]
    shown = next((stage for stage in stages if stage.fails), stages[0])
    figures = {figure.metric: figure for figure in shown.figures}
    for metric, worst in _WORST.items():
        if known := [figure for stage in stages for figure in stage.figures if figure.metric == metric]:
            figures[metric] = replace(known[0], value=worst(figure.value for figure in known))
    own = [
        Figure(f"stage_{number}.{figure.metric}", figure.value, figure.is_size)
        for number, stage in enumerate(stages)
        for figure in stage.figures
        if figure.metric in _FOR_EACH_STAGE
    ]
    every = sorted(
        (site for stage in stages for site in stage.sites), key=lambda site: (site.most, site.bytes)
    )
    largest = {site.place: site for site in every}
    return replace(
        shown,
        figures=(*figures.values(), *own),
        sites=tuple(sorted(largest.values(), key=lambda site: -site.bytes)),
        notes=tuple(dict.fromkeys(note for stage in stages for note in stage.notes)),
    )
