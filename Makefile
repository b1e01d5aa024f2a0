PYTHON ?= python3
VENV ?= .venv
# A requirement for torch, to choose its release or build: make demo TORCH='torch==2.16.0'
TORCH ?=
BIN := $(VENV)/bin

.PHONY: demo test lint wheel-check

demo: $(VENV)/.installed
	$(BIN)/sparring train compress --preset demo

# Tiny models gain nothing from threads, so the cores run test files side by side.
test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(VENV)/.installed
	.ci/wheel $(VENV)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(TORCH) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(TORCH) --editable '.[dev]'
	touch $@ $(VENV)/.installed
