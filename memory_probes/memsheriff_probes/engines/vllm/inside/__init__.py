"""The part of vLLM's probes that runs in the child process."""
