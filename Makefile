# Each target sets up what it needs in $(VENV). PYTHON picks the interpreter (3.15 or later).
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Outside site-packages: where JAX finds its CUDA plugin and no NVIDIA library, it logs a traceback at every start.
CUDA_PLUGIN = $(VENV)/cuda-plugin

.PHONY: demo test test-h100 lint bench device

demo: $(VENV)/installed
	$(BIN)/jbias demo

test: $(VENV)/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --dist worksteal

# Compiles every kernel for an H100, with no GPU.
test-h100: $(CUDA_PLUGIN)/installed
	OPENBLAS_NUM_THREADS=1 JAX_PLATFORMS=cpu PYTHONPATH=$(abspath $(CUDA_PLUGIN)) \
		$(BIN)/python -m pytest -q -n auto --dist worksteal tests/gpu/compile_for_h100.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks $(NAMES)

# Installs nothing: it uses the JAX that $(PYTHON) has, and so whatever accelerator that sees.
device:
	$(PYTHON) -m benchmarks.device $(STAGES) $(if $(TIMEOUT),--timeout=$(TIMEOUT))

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@

# The two NVIDIA packages contain ptxas and libdevice.
$(CUDA_PLUGIN)/installed: $(VENV)/installed-dev
	rm -rf $(CUDA_PLUGIN)
	version=$$($(BIN)/python -c 'import importlib.metadata as m; print(m.version("jaxlib"))') && \
		$(BIN)/python -m pip install -q --no-deps --target $(CUDA_PLUGIN) \
		jax-cuda13-pjrt==$$version jax-cuda13-plugin==$$version 'nvidia-cuda-nvcc==13.*' 'nvidia-nvvm==13.*'
	touch $@
