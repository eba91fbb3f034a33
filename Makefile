# Each target installs what it needs into .venv. All that it takes is Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long lint chaos bench

demo: .venv/.all
	@$(BIN)/stream-app demo

test: .venv/.dev
	$(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder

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

# make bench ARGS="latency cost --other-rounds 5"
bench: .venv/.bench
	$(BIN)/python -m bench $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.PRECIOUS: .venv/.%
.venv/.%: pyproject.toml | $(BIN)/python
	@echo "Installing stream-app[$*] into .venv"
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
