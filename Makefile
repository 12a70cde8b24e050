# Every target sets up what it needs, in .venv. PYTHON must be 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench clean

# `make demo TEXT=book.txt` trains on a file of your own.
demo: .venv/runtime
	$(BIN)/python examples/char_language_model.py $(if $(TEXT),"$(TEXT)")

test: .venv/with-dev
	$(BIN)/pytest -q -n auto

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `make bench ARGS="--only custom"` passes options on. docs/performance.md lists further benchmarks.
bench: .venv/with-bench
	$(BIN)/python benchmarks/recurrent/compare.py $(ARGS)

clean:
	rm -rf .venv build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
