PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin
READY  := $(VENV)/.ready

.PHONY: help setup demo test test-lab test-slow test-vm lint bench generate lock

help: ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "%-11s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

setup: $(READY) ## Create the virtual environment

$(READY): pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

demo: $(READY) ## Serve a simulated node on http://127.0.0.1:9835
	$(BIN)/nvidia-gpu-exporter --collect.backend=demo --web.listen-address=127.0.0.1:9835 $(ARGS)

test: $(READY) ## Run the tests that need only Python and gcc
	$(BIN)/pytest -q --numprocesses=2 $(ARGS)

test-lab: $(READY) ## Run the tests against real programs, in throwaway namespaces (Debian, as root)
	$(BIN)/pytest -m 'lab and not slow' --numprocesses=2 --dist=loadgroup --no-loadscope-reorder $(ARGS)

test-slow: $(READY) ## Run the tests on Debian's real NVIDIA packages (Debian, as root)
	$(BIN)/pytest -m slow $(ARGS)

test-vm: $(READY) ## Run the tests on a real kernel, under qemu (Debian on x86-64, as root)
	$(BIN)/pytest -m vm tests/vm $(ARGS)

lint: $(READY) ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY) ## Measure, and fail on a missed target
	$(BIN)/python -m benchmarks $(ARGS)

generate: $(READY) ## Write every file that follows from the catalogue (needs micromamba, to fetch Helm)
	$(BIN)/python -m tools

lock: ## Pin the dependencies again (needs uv)
	uv pip compile --quiet --universal --python-version=3.11 --all-extras --no-header --no-annotate \
		--output-file=requirements.lock pyproject.toml
