# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled when first imported, which is much quicker than all of them at install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lowest fuzz lint bench
demo: .venv/has-demo
	$(BIN)/ooc demo

test: .venv/has-test
	$(BIN)/pytest -q -n auto --dist loadfile

lowest:
	PYTHON=$(PYTHON) .ci/lowest

fuzz: .venv/has-test
	OOC_TRIALS=2000 $(BIN)/pytest -q tests/api/test_table_groups.py tests/api/test_table_joins.py tests/storage/tables/test_table_copies.py \
		tests/api/test_random.py tests/functions/images tests/planning

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

bench: .venv/has-bench
	$(BIN)/python bench/suite.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	touch $@
