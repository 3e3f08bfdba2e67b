# Everything here needs only Python 3.11 or later and a C compiler; the benchmarks also need Go.
PYTHON ?= python3

# Two environments: .venv runs the source as it is, and build/venv holds the compiled wheel.
SOURCE := .venv/bin
COMPILED := build/venv/bin
SOURCES := $(shell find src/placemat tools -type f ! -name '*.pyc' ! -name '*.binpb') setup.py pyproject.toml
PIP := pip --disable-pip-version-check --quiet

.PHONY: demo test test-compiled test-postgres fuzz fuzz-compiled soak lint format bench bench-quick wheel lock clean

demo: $(COMPILED)/.placemat
	$(COMPILED)/placemat demo

test: $(SOURCE)/.placemat
	$(SOURCE)/pytest -q -n auto $(TESTS)

test-compiled: $(COMPILED)/.placemat
	$(COMPILED)/pytest -q -n auto $(TESTS)

test-postgres: $(COMPILED)/.placemat
	PLACEMAT_TEST_STORE=postgres $(COMPILED)/pytest -q -n auto -m api $(TESTS)

# The fuzzers are sql, framing, wire and keys.
NAME ?= sql
MINUTES ?= 20
fuzz: $(SOURCE)/.placemat
	$(SOURCE)/python -m tests.fuzz $(NAME) $(MINUTES)

fuzz-compiled: $(COMPILED)/.placemat
	$(COMPILED)/python -m tests.fuzz $(NAME) $(MINUTES)

soak: $(COMPILED)/.placemat
	$(COMPILED)/python -m tests.soak.run $(SOAK)

lint: $(SOURCE)/.placemat
	$(SOURCE)/ruff check
	$(SOURCE)/ruff format --check
	$(SOURCE)/mypy
	$(SOURCE)/lint-imports

format: $(SOURCE)/.placemat
	$(SOURCE)/ruff check --fix
	$(SOURCE)/ruff format

# Unless BENCH gives other options, a run rewrites the figures and the chart in docs/.
BENCH ?= --publish
bench: $(COMPILED)/.placemat
	$(COMPILED)/python -m bench $(BENCH)

bench-quick: $(COMPILED)/.placemat
	$(COMPILED)/python -m bench --quick

wheel: build/.wheel

lock: $(SOURCE)/.dependencies
	$(SOURCE)/$(PIP) install uv
	$(SOURCE)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock

clean:
	rm -rf .venv build dist

%/bin/.dependencies: requirements.lock
	$(PYTHON) -m venv $*
	$*/bin/$(PIP) install --requirement requirements.lock
	touch $@

$(SOURCE)/.placemat: $(SOURCE)/.dependencies setup.py pyproject.toml tools/extract_descriptors.py
	$(SOURCE)/$(PIP) install --no-deps --editable .
	touch $@

# Rebuilt after any edit, so that the compiled environment never runs a stale binary.
build/.wheel: $(SOURCES) | $(COMPILED)/.dependencies
	@echo "Compiling Placemat. This takes a few minutes."
	rm -rf dist
	$(COMPILED)/$(PIP) wheel --no-deps --wheel-dir dist .
	touch $@

$(COMPILED)/.placemat: build/.wheel $(COMPILED)/.dependencies
	$(COMPILED)/$(PIP) install --no-deps --force-reinstall dist/placemat-*.whl
	touch $@
