# Each target sets up what it needs. docs/development.md describes them.

PYTHON ?= python3
BIN := .venv/bin
# Idle BLAS threads would spin on the other workers' cores.
PYTEST := env OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto
export PYTHON
# Without cached bytecode, each process that a test starts would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

# `make perf NAME=...` runs one of these modules of perf/.
BENCHMARKS := sweep compare fft frames gradients models pytorch quantized roofline shapes start targets tiling torch_host video zoo
WITH_PEERS := sweep models zoo
NAME := sweep

.PHONY: run test test-drivers test-emulated test-machine-code test-torch test-windows test-downloads test-models lint shaders onnx-table fusion-table cards isa perf gpu-report rehearse device

run: device
	tools/drivers.sh with fastest $(BIN)/python examples/filter_bank.py

test: device
	$(PYTEST) $(ARGS)

test-drivers: .venv/dev.ready
	tools/drivers.sh test $(PYTEST) $(ARGS)

test-emulated: device
	tools/drivers.sh with glslang tools/drivers.sh with mesa26 $(PYTEST) -m emulated $(ARGS)

# The rest of tests/runtime starts processes, which do not inherit the interpreter.
test-machine-code: .venv/dev.ready
	tools/drivers.sh with glslang env OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tools.rdna3 -m pytest -q -n auto \
		--machine-code -m 'kernels and not slow and not emulated' \
		tests/machine_code tests/kernels tests/functional tests/compiler tests/onnx tests/runtime/test_floats.py $(ARGS)

test-torch: device .venv/torch.ready
	tools/drivers.sh with fastest $(PYTEST) tests/torch $(ARGS)

test-windows: device
	tools/drivers.sh with fastest tools/windows.sh test $(ARGS)

test-downloads: device
	tools/drivers.sh with fastest $(PYTEST) -m download

test-models: device .models/venv/ready
	tools/drivers.sh with fastest .models/venv/bin/pytest -q -m 'models or download' tests/models $(ARGS)

lint: .venv/dev.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

shaders:
	tools/drivers.sh with glslang $(PYTHON) tools/build_shaders.py

onnx-table: device
	$(BIN)/python -m tools.onnx_coverage

fusion-table: .venv/dev.ready
	$(BIN)/python -m tools.fusion_table

cards: device
	$(BIN)/python -m perf.cards --write

isa: device
	$(BIN)/python -m perf.cards
	$(BIN)/python -m perf.isa $(ARGS)

ifeq ($(filter $(BENCHMARKS),$(NAME)),)
perf:
	$(error There is no benchmark "$(NAME)". NAME takes one of: $(BENCHMARKS))
else ifeq ($(NAME),pytorch)
perf: device .models/venv/ready .models/torchvulkan
	PYTHONPATH=.models/torchvulkan tools/drivers.sh with fastest .models/venv/bin/python -m perf.pytorch $(ARGS)
else ifneq ($(filter roofline start torch_host,$(NAME)),)
perf: .models/venv/ready
	.models/venv/bin/python -m perf.$(NAME) $(ARGS)
else
perf: device $(if $(filter $(WITH_PEERS),$(NAME)),.venv/perf.ready)
	tools/drivers.sh with fastest $(BIN)/python -m perf.$(NAME) $(ARGS)
endif

gpu-report: device
	$(BIN)/python -m perf.gpu_report $(ARGS)

rehearse: device .venv/torch.ready
	tools/drivers.sh with fastest $(BIN)/python -m perf.rehearsal

device: .venv/dev.ready
	@tools/setup.sh device

# A small build for the CPU. The `models` extra has a newer PyTorch.
.venv/torch.ready: .venv/dev.ready
	$(BIN)/python -m pip install --quiet torch==2.13.0
	@touch $@

.venv/%.ready: pyproject.toml
	@tools/setup.sh venv
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

# It adds a device to PyTorch, so only its benchmark sees it.
.models/torchvulkan: | .models/venv/ready
	.models/venv/bin/python -m pip install --quiet --no-deps --target $@ torchvulkan==0.2.1

.models/venv/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[models]'
	@touch $@
