"""Failures of the machine or of a service, for which no commit is to blame."""

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Message

_WORDINGS = {
    "container": (
        "Error response from daemon",
        "manifest unknown",
        "toomanyrequests",
        ":docker: Pull failed",
    ),
    "disk-full": ("{No|no} space left on device",),
    "gpu-driver": (
        "nvidia-container-cli: initialization error",
        "Failed to initialize NVML",
        "CUDA driver initialization failed",
        "uncorrectable ECC error encountered",
    ),
    # A server under test can answer 429 or 503 too, but it speaks plain HTTP. The hub's client retries
    # after "HTTP Error 429 thrown", so that line means nothing yet.
    "download": (
        "429 Client Error: Too Many Requests for url: https:",
        "'429 Too Many Requests' for url 'https:",
        "Server Error: {...} for url: https://huggingface.co",
        "HTTPSConnectionPool(host='huggingface.co'",
        "couldn't connect to 'https://huggingface.co",
    ),
    "name-lookup": (
        "Could not resolve host",
        "Temporary failure in name resolution",
        "Temporary failure resolving",
    ),
}

MESSAGES = (
    *(Message(text, Cause.INFRASTRUCTURE, name=name) for name, texts in _WORDINGS.items() for text in texts),
    # pytest cuts its summary short, often before the address.
    Message("HfHubHTTPError: 429", Cause.INFRASTRUCTURE, name="download"),
)
