PYTHON ?= python3
BIN := .venv/bin

.PHONY: run up test test-quick lint

run: .venv/installed
	$(BIN)/dsre run

up: .venv/installed
	$(BIN)/dsre up

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# Everything outside tests/flows needs no server.
test-quick: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal --ignore tests/flows

# mypy finds packages by folder, so it gets links under the names that the folders install as.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .mypy_path/dsre
	ln -sf ../../flows ../../storage ../../tasks .mypy_path/dsre/
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv, which takes a few minutes the first time ..."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
