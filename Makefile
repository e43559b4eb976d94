PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test bench lint types format clean

demo: $(VENV)/.demo
	$(BIN)/python examples/lynx_hare.py

test: lint types
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

# Compares with whichever of torch, autograd and jax are installed in the environment.
bench: $(VENV)/.scipy
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/transforms.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/training.py

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy does not read package_dir, so it is shown the installed layout as a tree of links.
types: $(VENV)/.test
	rm -rf build/types && mkdir -p build/types/tape
	ln -s $(CURDIR)/tape/* $(CURDIR)/backends $(CURDIR)/ops $(CURDIR)/gradients build/types/tape
	cd build/types && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache -p tape

format: $(VENV)/.test
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

clean:
	rm -rf $(VENV) build *.egg-info .hypothesis .mypy_cache .pytest_cache .ruff_cache

# A stamp for each extra that has been installed.
$(VENV)/.%: setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e ".[$*]"
	touch $@
