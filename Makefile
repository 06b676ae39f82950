PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin
READY  := $(VENV)/.ready
PIP    := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock

# The tests start the commands hundreds of times, and each start would otherwise compile them anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help setup demo test test-lab test-slow test-vm test-gpu lint bench generate lock

help: ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "%-11s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

setup: $(READY) ## Create the virtual environment

# Each target installs only what it needs. The test tools alone are several hundred megabytes.
$(READY):            PACKAGES := --editable '.[dev]'
$(VENV)/.ready-run:  PACKAGES := --editable .
$(VENV)/.ready-demo: PACKAGES := aiohttp bcrypt prometheus-client pyyaml

$(READY) $(VENV)/.ready-run $(VENV)/.ready-demo: pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) $(PACKAGES)
	touch $@

demo: $(VENV)/.ready-demo ## Serve a simulated node on http://127.0.0.1:9835
	$(BIN)/python -m exporter --collect.backend=demo --web.listen-address=127.0.0.1:9835 $(ARGS)

test: $(READY) ## Run the tests that need only Python and gcc
	$(BIN)/pytest -q --numprocesses=3 --dist=worksteal $(ARGS)

test-lab: $(READY) ## Run the tests against real programs, in throwaway namespaces (Debian, as root)
	$(BIN)/pytest -m 'lab and not slow' --numprocesses=2 --dist=loadgroup --no-loadscope-reorder $(ARGS)

test-slow: $(READY) ## Run the tests on Debian's real NVIDIA packages (Debian, as root)
	$(BIN)/pytest -m slow $(ARGS)

test-vm: $(READY) ## Run the tests on a real kernel, under qemu (Debian on x86-64, as root)
	$(BIN)/pytest -m vm tests/vm $(ARGS)

test-gpu: $(VENV)/.ready-run ## Try the exporter on this machine's real GPUs, and write a report
	$(BIN)/python -m tools.qualify $(ARGS)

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
