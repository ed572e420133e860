"""Failures of the machine or of a service, for which no commit is to blame."""

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Message

_WORDINGS = {
    "container": (
        "Error response from daemon",
        "manifest unknown",
        "toomanyrequests",
        ":docker: Pull failed",
        "ImagePullBackOff",
        "ErrImagePull",
        "The following images could not be pulled",
    ),
    "agent-lost": (
        "The runner has received a shutdown signal",
        "lost communication with the server",
        "Job failed (system failure)",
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
        "{401|403} Client Error{...} for url: https://huggingface.co",
        "'{401 Unauthorized|403 Forbidden}' for url 'https://huggingface.co",
        "{Cannot access|trying to access a} gated repo",
        "GatedRepoError:",
        "Server error '{...}' for url 'https://huggingface.co",
        "Server Error: {...} for url: https://huggingface.co",
        "HTTPSConnectionPool(host='huggingface.co'",
        "while trying to locate the file on the Hub",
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
    Message("HfHubHTTPError: {401|403|429}", Cause.INFRASTRUCTURE, name="download"),
)
