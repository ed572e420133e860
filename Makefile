PYTHON ?= python3
UV_VERSION := 0.13.15
# uv has an environment of its own, so that a plain Python is all that a new machine needs.
UV := .tools/bin/uv
RUN := $(UV) run --locked --quiet --python $(PYTHON)

.PHONY: demo test lint install

demo: $(UV)  ## The whole loop on the sandbox. Options go in ARGS, as in: make demo ARGS=--once
	$(RUN) --no-dev memsheriff demo $(ARGS)

test: $(UV)
	$(RUN) pytest -n 2 $(ARGS)

lint: $(UV)
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	cd bot/memsheriff/sandbox/sample && $(CURDIR)/.venv/bin/mypy --strict --cache-dir=/dev/null miniserve ci
	$(RUN) lint-imports

install: $(UV)  ## Puts the command at .venv/bin/memsheriff
	$(UV) sync --locked --python $(PYTHON)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet uv==$(UV_VERSION)
