PYTHON ?= python3
UV_VERSION := 0.13.15
# uv has an environment of its own, so that a plain Python is all that a new machine needs.
UV := .tools/bin/uv
RUN := $(UV) run --locked --quiet --python $(PYTHON)
# For the probes' tests. To get the small CPU build, add: --index-url https://download.pytorch.org/whl/cpu
TORCH ?= torch==2.13.0
# The release whose real engine the tests start.
VLLM ?= 0.35.0

.PHONY: demo test lint install torch vllm

demo: $(UV)  ## The whole loop on the sandbox. Options go in ARGS, as in: make demo ARGS=--once
	$(RUN) --no-dev memsheriff demo $(ARGS)

test: torch
	$(RUN) pytest -n 3 --dist worksteal $(ARGS)

lint: $(UV)
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	cd bot/memsheriff/sandbox/sample && $(CURDIR)/.venv/bin/mypy --strict --cache-dir=/dev/null miniserve ci/*.py ci/card/torch.py
	$(RUN) lint-imports

install: $(UV)  ## Puts the command at .venv/bin/memsheriff
	$(UV) sync --locked --inexact --python $(PYTHON)

# By pip, which keeps to the build that the machine is set up for. uv would always fetch 3 GB of CUDA.
torch: $(UV)
	$(RUN) python -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("torch"))' \
		|| .tools/bin/python -m pip --python .venv/bin/python install --quiet $(TORCH)

vllm: $(UV)  ## Without it, the test that starts vLLM is skipped
	$(RUN) memsheriff probe vllm-engine --set-up .vllm --release $(VLLM)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet uv==$(UV_VERSION)
