# Each target installs what it needs into .venv. It takes Python 3.11 to 3.14, and a C compiler for full speed.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long lint chaos fuzz bench

demo: .venv/.all
	@$(BIN)/stream-app demo

# Everything with the compiled core, and then the core's own tests with its source.
test: .venv/.dev
	$(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder
	STREAMAPP_NO_EXTENSIONS=1 $(BIN)/pytest -q -n 2 stream_app/core tests/core tests/cases tests/released

test-long: .venv/.dev
	$(BIN)/pytest -q -m long

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# make chaos SEEDS="4 5"
SEEDS ?= 1 2 3
chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(SEEDS)

# make fuzz TARGETS=geometry FUZZ_SECONDS=600
TARGETS ?= events mapping geometry
FUZZ_SECONDS ?= 120
fuzz: .venv/.fuzz
	for target in $(TARGETS); do $(BIN)/python -m tests.fuzz $$target $(FUZZ_SECONDS) || exit 1; done

# make bench ARGS="latency cost --other-rounds 5"
bench: .venv/.bench
	$(BIN)/python -m bench $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# An install compiles the core, so it is repeated when the core changes.
.PRECIOUS: .venv/.%
.venv/.%: pyproject.toml hatch_build.py $(shell find stream_app/core -name '*.py') | $(BIN)/python
	@echo "Installing stream-app[$*] into .venv, and compiling its core"
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
