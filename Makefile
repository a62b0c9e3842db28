PYTHON ?= python3
BIN := .venv/bin

# Modules are compiled when first imported. If that is not kept, every process compiles torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart test slow-test lint flags benchmark setup

quickstart: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" recipes/quickstart.sh

PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test: setup
	$(PYTEST) -m "not slow"

slow-test: setup
	$(PYTEST) -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

flags: setup
	PYTHONPATH=. $(BIN)/python tests/flag_table.py

benchmark: setup
	$(BIN)/python -m benchmarks.speed $(FLAGS)

setup: .venv/installed

# Without --no-compile, pip spends most of its time compiling modules that are never imported.
.venv/installed: requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile -r requirements.txt
	touch $@
