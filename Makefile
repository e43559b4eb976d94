PYTHON ?= python3
# Each other interpreter has an environment of its own: make test PYTHON=python3.15
VENV := .venv$(if $(filter-out python3,$(PYTHON)),-$(word 2,$(shell $(PYTHON) -V)))
BIN := $(VENV)/bin

# Modules are compiled once, when first imported, and not by pip or by every process again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: build/types demo test test-bridges test-oldest suite dist tutorials docs bench gpu-check lint types layers format clean

demo: $(VENV)/.demo
	$(BIN)/python examples/lynx_hare.py

test: $(VENV)/.test
	$(MAKE) --no-print-directory -j 2 suite lint types layers

# PyTorch, JAX and Dask are large, so the tests that need them are apart.
test-bridges: $(VENV)/.test $(VENV)/.bridges
	$(BIN)/pytest -q tests/bridges

# The lowest versions that setup.cfg allows. Give PYTHON if python3 is newer than 3.11.
OLDEST := $(shell sed -nE 's/^[[:space:]]+(numpy|scipy|safetensors|ml_dtypes)>=/\1==/p' setup.cfg)
test-oldest:
	$(MAKE) --no-print-directory suite VENV=$(VENV)-oldest PINS="$(OLDEST)"

suite: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal
	TAPE_FAST_PATHS=0 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal \
		tests/core --ignore tests/core/fast

# The wheel is built from the sdist, which shows that the sdist is whole.
dist: $(VENV)/.dist
	rm -rf dist
	$(BIN)/python -m build
	$(BIN)/twine check --strict dist/*

# Runs the notebooks again, and stores their outputs in them.
tutorials: $(VENV)/.tutorials
	$(BIN)/python docs/tutorials/run.py

# The manual, as a site in build/docs.
docs: $(VENV)/.docs
	$(BIN)/python -m sphinx --fail-on-warning --fresh-env --quiet -d build/doctrees docs build/docs

# Compares with whichever of torch, autograd, jax and numba are installed in the environment.
bench: $(VENV)/.demo
	mkdir -p build
	$(BIN)/python benchmarks/compare.py --json build/figures.json
	$(BIN)/python benchmarks/report.py build/figures.json build/performance.svg
	$(BIN)/python benchmarks/compare.py --further --json build/further.json
	$(BIN)/python benchmarks/report.py build/further.json build/further.svg
	$(BIN)/python benchmarks/loops.py
	$(BIN)/python benchmarks/calls.py
	$(BIN)/python benchmarks/transforms.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/sparse_solve.py
	$(BIN)/python benchmarks/training.py
	$(BIN)/python benchmarks/loops.py --exports

# Installs nothing, so it needs no network: docs/devices.md says what must be there. The time limits
# add up to under nine minutes. The first run is slow, as CuPy compiles each kernel on first use.
gpu-check: export TAPE_TEST_GPU := 1
gpu-check: export CUPY_NVRTC_USE_PCH := 1
gpu-check: export PYTHONPATH := $(CURDIR):$(PYTHONPATH)
gpu-check: HERE := $(firstword $(wildcard $(BIN)/python) $(PYTHON))
gpu-check:
	timeout 20 $(HERE) -c "import tape; tape.tensor(0.0, device='cuda').numpy()"
	-git rev-parse HEAD; nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
	status=0; \
	timeout 30 $(HERE) -m pytest -q tests/devices/test_stand_in.py || status=1; \
	OPENBLAS_NUM_THREADS=1 timeout 225 $(HERE) -m pytest -q -n auto --maxprocesses 12 \
		--dist worksteal tests/devices --ignore tests/devices/test_stand_in.py || status=1; \
	timeout 255 $(HERE) benchmarks/gpu.py || status=1; \
	exit $$status

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy and import-linter do not read package_dir, so they see the installed layout as links.
build/types:
	rm -rf $@ && mkdir -p $@/tape
	ln -s $(CURDIR)/tape/* $(CURDIR)/backends $(CURDIR)/ops $(CURDIR)/gradients $@/tape

layers: $(VENV)/.test build/types
	cd build/types && $(abspath $(BIN))/lint-imports --no-logo --no-cache ../../pyproject.toml

types: $(VENV)/.test build/types
	cd build/types && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache -p tape

format: $(VENV)/.test
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

clean:
	rm -rf .venv .venv-* build dist *.egg-info .hypothesis .mypy_cache .pytest_cache .ruff_cache

# A stamp for each extra that has been installed.
$(VENV)/.%: setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile -e ".[$*]" $(PINS)
	touch $@
