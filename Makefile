# Every target does its own set-up. docs/testing.md describes them.

PYTHON ?= python3
DRIVERS ?= lavapipe system-lavapipe swiftshader

BIN := .venv/bin
ON := scripts/with-driver
CORES := $(shell getconf _NPROCESSORS_ONLN)
# The parts of `make test` run side by side, the longest first. Only a large machine also divides each part.
PARTS := test-on-$(firstword $(DRIVERS)) test-host test-on-all \
	$(patsubst %,test-on-%,$(filter-out $(firstword $(DRIVERS)),$(DRIVERS))) test-radv
PYTEST := pytest -q --numprocesses $(shell expr $(CORES) / 4) --maxprocesses 4 --dist worksteal
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(wildcard $(addprefix targets/vulkan/runtime/,CMakeLists.txt cmake/* include/* csrc/*.* csrc/*/*))
# Modules are compiled when they are first imported, which is far fewer than pip would compile.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo set-up drivers test test-host test-radv test-slow test-install test-pretrained test-sanitized lint \
	dist bench bench-peers bench-provider bench-deployment conformance conformance-provider \
	opinfo fuzz fuzz-loader kit test-platforms
ifeq ($(MAKELEVEL),0)
.NOTPARALLEL:
endif

demo: .venv/.check
	@$(ON) any python -m examples.demo

set-up:
	@$(MAKE) --no-print-directory --jobs 2 .venv/.dev drivers

drivers:
	@for driver in none $(DRIVERS) all radv; do $(ON) $$driver true || exit; done

test: set-up
	@$(MAKE) --no-print-directory --jobs $(CORES) --keep-going --output-sync=target $(PARTS)

# With no driver in reach, a test that needs one and lacks its marker fails.
test-host: .venv/.dev
	$(ON) none $(PYTEST) -m "not device and not radv and not slow"

test-on-all: .venv/.dev
	$(ON) all $(PYTEST) -m "all_drivers and not slow"

# Software drivers have unified memory, so one of them is made to copy as a discrete GPU does.
test-on-system-lavapipe: export RELAX_VULKAN_MEMORY = staging
test-on-$(firstword $(DRIVERS)): .venv/.dev
	$(ON) $(firstword $(DRIVERS)) $(PYTEST) -m "device and not slow and not all_drivers"
test-on-%: .venv/.dev
	$(ON) $* $(PYTEST) -m "device and not slow and not all_drivers and not one_driver" --sample $*

# A chip that is not there has no memory to fill, and nothing for the validation layer to watch.
RADV := RELAX_VULKAN_VALIDATE=0 RELAX_VULKAN_POISON=0 $(ON) radv
test-radv: .venv/.dev
	$(RADV) $(PYTEST) -m "radv and not slow"

test-slow: .venv/.dev .venv/.bench
	$(RADV) pytest -q --numprocesses auto -m "slow and radv"
	$(ON) lavapipe pytest -q --numprocesses auto --maxprocesses 4 -m "slow and not radv"

test-install: .venv/.dev
	scripts/onnxruntime-headers
	$(ON) any scripts/check-install wheel
	$(ON) any scripts/check-install git
	$(ON) any scripts/check-install runtime

test-platforms: .venv/.dev
	scripts/check-platforms windows
	scripts/check-platforms arm

test-pretrained: .venv/.dev
	$(ON) any python -m benchmarks.pretrained

test-sanitized: .venv/.dev
	$(ON) lavapipe scripts/sanitize -q tests/vulkan/runtime tests/vulkan/plan tests/vulkan/test_plugin.py \
		--ignore tests/vulkan/runtime/test_c_api.py

# The wheel is built from the sdist, away from the checkout and its copy of the provider's headers.
dist test-install: export ONNXRUNTIME_ROOT ?= $(CURDIR)/build/onnxruntime
dist: .venv/.dev
	scripts/onnxruntime-headers
	$(BIN)/python -m build
	$(BIN)/python -m build --wheel --outdir dist packaging/runtime

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/.dev
	$(ON) any python -m benchmarks.kernels --json build/kernels.json
	$(ON) any python -m benchmarks.models --json build/models.json

bench-peers: .venv/.ggml
	$(ON) any python -m benchmarks.peers "matmul 512x512x512" resnet mobilenet minilm vit style \
		--json build/peers.json --chart build/peers.svg

bench-provider: .venv/.ggml
	$(ON) any python -m benchmarks.provider
	$(ON) any python -m benchmarks.peers resnet50 mobilenet minilm --json build/providers.json \
		--engines relax-vulkan "ORT Vulkan" "ORT WebGPU" "ORT ggml" "ORT CPU"

bench-deployment: .venv/.bench
	$(ON) any python -m benchmarks.soak
	$(ON) any python -m benchmarks.depth
	$(ON) any python -m benchmarks.runtime

conformance: .venv/.dev
	$(ON) lavapipe python -m benchmarks.conformance --again all --table docs/operators.md

conformance-provider: .venv/.dev
	$(ON) lavapipe python -m benchmarks.conformance.provider --again all

opinfo: .venv/.dev
	$(ON) lavapipe python -m benchmarks.opinfo --again all

fuzz: .venv/.dev
	$(ON) lavapipe python -m tests.fuzz

fuzz-loader:
	scripts/fuzz-loader 600

kit: .venv/.bench
	rm -rf build/kit
	$(ON) lavapipe python -m benchmarks.kit build/kit

$(BIN)/python:
	$(PYTHON) -m venv .venv

# It asks for an older ONNX Runtime than the other peers get, but runs on theirs.
.venv/.ggml: .venv/.bench
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps onnxruntime-ggml
	@touch $@

# An editable install with the extra of that name.
.venv/.check .venv/.dev .venv/.bench: .venv/.%: $(BUILD_INPUTS) | $(BIN)/python
	@echo "Building relax-vulkan and installing it, with its dependencies, into .venv"
	@scripts/onnxruntime-headers
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable ".[$*]"
	@touch .venv/.check $@
