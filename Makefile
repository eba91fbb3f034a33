# Each target installs what it needs into .venv. It takes Python 3.11 to 3.14, and a C compiler for full speed.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test test-long acceptance lint life chaos fuzz bench

demo: .venv/.all
	@$(BIN)/stream-app demo

PYTEST := $(BIN)/pytest -q --dist loadfile --no-loadscope-reorder

quick: .venv/.dev
	$(PYTEST) -n 2 --quick stream_app/core tests/core tests/runtime tests/ways_in tests/web tests/test_import_order.py

test: .venv/.dev
	$(PYTEST) -n 4

# The second line runs the compiled modules' tests again, on their source.
test-long: .venv/.dev
	$(PYTEST) -n 4 -m 'long and not acceptance'
	STREAMAPP_NO_EXTENSIONS=1 $(PYTEST) -n 2 --quick stream_app/core tests/core tests/released tests/ways_in/test_mapping.py

acceptance: .venv/.dev
	$(PYTEST) -n 2 -m acceptance

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# make life FAULTS=200
FAULTS ?= 1000
life: .venv/.dev
	$(BIN)/python -m tests.life --faults $(FAULTS) --processes 3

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
.venv/.%: pyproject.toml hatch_build.py $(shell find stream_app/core stream_app/ways_in/mapping -name '*.py') | $(BIN)/python
	@echo "Installing stream-app[$*] into .venv, and compiling its core"
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
