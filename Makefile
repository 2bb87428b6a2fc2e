PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
# A strict editable install links each file, so it is repeated when the list of files changes.
SOURCES := $(shell find irt_core schemas sql flows data -type f ! -path '*/__pycache__/*' ! -path 'data/warehouse/*' | sort | cksum | cut -d' ' -f1)
INSTALLED := .venv/installed-$(SOURCES)

.PHONY: install demo test quick long lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,dask]' --config-settings editable_mode=strict
	rm -f .venv/installed-*
	touch $@

demo: install
	$(BIN)/trendlink demo

test: install
	$(PYTEST) -m "not long"

quick: install
	$(PYTEST) -m "not slow and not long"

long: install
	$(PYTEST) -m long

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p irt_core -p trendlink.flows -p trendlink.schemas
	$(BIN)/lint-imports
