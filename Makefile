PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-installation lint simulate chaos benchmark clean

demo: $(VENV)/has-mpilb
	$(BIN)/mpilb mine examples/cafe.csv --min-support 15%

test: $(VENV)/has-test
	$(BIN)/pytest

test-installation: $(VENV)/has-test
	$(BIN)/pytest -m installation

# mypy and import-linter see jobs/ as mpilb.jobs only in an installed copy.
lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(INSTALL) --no-deps --no-compile --target build/installed .
	cd build/installed && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache mpilb
	cd build/installed && $(BIN)/lint-imports --config ../../pyproject.toml --no-cache

simulate: $(VENV)/has-mpilb
	$(BIN)/python tests/simulation.py 0 10000

chaos: $(VENV)/has-test
	$(BIN)/python tests/chaos.py 0 100

benchmark: $(VENV)/has-benchmark
	$(BIN)/python benchmarks/mining.py
	$(BIN)/python benchmarks/joining.py
	$(BIN)/python benchmarks/samples.py wordcount
	$(BIN)/python benchmarks/samples.py sort

clean:
	rm -rf $(VENV) build *.egg-info benchmarks/data

$(VENV)/has-mpilb: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/has-%: $(VENV)/has-mpilb
	$(INSTALL) --editable '.[$*]'
	touch $@
