# Every target sets up what it needs, in .venv. PYTHON must be 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin
CUDA ?= 12
TORCH = .venv/torch-cuda$(CUDA)
JAX = .venv/jax-cuda$(CUDA)
NEED_GPU = nvidia-smi -L || { echo "$@ needs an NVIDIA GPU and its driver" >&2; exit 1; }
GPU_PYTHON = $(firstword $(foreach python,$(PYTHON) $(BIN)/python, \
	$(shell $(python) -c 'import cupy, hypothesis, llvmlite, netrt, pytest' 2>/dev/null && echo $(python))))

.PHONY: demo test test-platforms test-gpu gpu-report lint bench figures bench-gpu clean

# `make demo TEXT=book.txt` trains on a file of your own.
demo: .venv/runtime
	$(BIN)/python examples/char_language_model.py $(if $(TEXT),"$(TEXT)")

test: .venv/with-dev
	$(BIN)/pytest -q -n auto $(if $(NETRT_TEST_EFFORT),-o faulthandler_timeout=0)

# Links for Apple Silicon, then tests on ARM Linux under qemu and on Windows under wine, and the
# C libraries there and in Node. It needs x86-64 Linux
# and micromamba, and root to install an emulator that is missing.
test-platforms: .venv/with-testing .venv/with-link .venv/with-onnx
	$(BIN)/pip install -q onnxruntime
	$(BIN)/pytest -q tests/compiler -k apple
	$(BIN)/python tools/platforms.py test
	$(BIN)/python tools/platforms.py libraries

# Uses PYTHON, or else .venv, as it is if it has CuPy and the extra `testing`, so needs no network.
# Otherwise it installs them in .venv, for CUDA 12 or `CUDA=13`. Without a GPU it fails.
test-gpu:
	$(if $(GPU_PYTHON),,@$(NEED_GPU) && $(MAKE) .venv/testing-cuda$(CUDA))
	$(or $(GPU_PYTHON),$(BIN)/python) -m pytest -q tests/gpu --hardware $(ARGS)

# The most telling tests, then the benchmarks, in MINUTES. It installs nothing.
gpu-report:
	$(or $(GPU_PYTHON),$(PYTHON)) tools/gpu_report.py $(if $(MINUTES),--minutes $(MINUTES))

# tests/torch on the oldest PyTorch that netrt allows, on that of `make test`, and on the newest.
# Each gets an environment of several GB, so CI leaves this out.
TORCH_VERSIONS ?= 2.6 2.13 newest
.PHONY: test-torch
test-torch: $(TORCH_VERSIONS:%=.venv/pytorch-%/ready)
	$(if $(filter newest,$(TORCH_VERSIONS)),.venv/pytorch-newest/bin/pip install -q --upgrade torch)
	@status=0; for version in $(TORCH_VERSIONS); do \
		python=.venv/pytorch-$$version/bin/python; \
		$$python -c 'import torch; print("PyTorch", torch.__version__)'; \
		$$python -m pytest -q tests/torch $(ARGS) || status=1; \
	done; exit $$status

.venv/pytorch-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --no-compile -e '.[onnx,testing]' onnxruntime \
		'torch$(if $(filter newest,$*),,==$*.*)'
	touch $@

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `make bench ARGS="--only custom"` passes options on. docs/performance.md lists further benchmarks.
bench: .venv/with-bench
	$(BIN)/python benchmarks/recurrent/compare.py $(ARGS)

# Every figure of docs/performance.md, and its picture.
figures: .venv/with-bench
	$(BIN)/pip install -q tract huggingface_hub
	$(BIN)/pip install -q --no-deps openvino -r benchmarks/torch_models/requirements.txt
	$(BIN)/python benchmarks/figures.py $(ARGS)

# The recurrent workloads on a GPU. BENCH_PYTHON may name a Python with netrt, CuPy, PyTorch and JAX.
# Otherwise each peer gets an environment of its own, as each pins its own CUDA libraries.
bench-gpu:
	@$(NEED_GPU)
	$(if $(BENCH_PYTHON),,$(MAKE) .venv/testing-cuda$(CUDA) $(TORCH)/ready $(JAX)/ready)
	$(or $(BENCH_PYTHON),$(BIN)/python) benchmarks/recurrent/compare_gpu.py $(ARGS) \
		$(if $(BENCH_PYTHON),,--python torch=$(TORCH)/bin/python --python jax=$(JAX)/bin/python)

clean:
	rm -rf .venv build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

# CuPy's extra `ctk` brings NVRTC and cuBLAS, so that the machine needs only its driver.
.venv/testing-cuda%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[testing,cuda$*]' 'cupy-cuda$*x[ctk]'
	touch $@

# On PyPI, PyTorch is built for CUDA 13 from version 2.11 on.
.venv/torch-cuda%/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q numpy $(if $(filter 12,$*),'torch<2.11',torch)
	touch $@

.venv/jax-cuda%/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q 'jax[cuda$*]'
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
