PYTHON ?= python3
BIN := .venv/bin
# Packages are installed without bytecode. Unless it is cached on first use, every process compiles them anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long lint docs reference

demo: .venv/demo-installed
	$(BIN)/python examples/demo.py

test: .venv/dev-installed
	$(BIN)/python -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder -m "not long"

test-long: .venv/dev-installed
	$(BIN)/python -m pytest -q -n 2 -m long

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev-installed
	$(BIN)/mkdocs build --strict

reference: .venv/dev-installed
	$(BIN)/python tools/signatures.py
	$(BIN)/python tools/reference.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[plot]"
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[all,dev]"
	touch $@ .venv/demo-installed
