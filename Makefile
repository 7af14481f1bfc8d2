# The front door. CMakePresets.json does the building, with the tools that scripts/install-deps puts in .deps.

DEPS := $(CURDIR)/.deps
export PATH := $(DEPS)/bin:$(PATH)

JOBS ?= $(shell env -u OMP_NUM_THREADS nproc)
PREFIX ?= $(HOME)/.local
export MODEL =
export PROMPT =

CXX_FILES = $(shell find include src cli python examples bench tests -name '*.cpp' -o -name '*.h')

.PHONY: run build install wheel test fuzz fuzz-readers lint format bench clean configure configure-tests
.NOTPARALLEL:

run: configure  ## Stream text from a language model; takes MODEL and PROMPT
	.deps/bin/cmake --build --preset cli -j $(JOBS)
	@scripts/first-run "$$MODEL" "$$PROMPT"

build: configure  ## Build build/bin/tegula, and the Python package for .deps/bin/python
	.deps/bin/cmake --build --preset release -j $(JOBS)
	@.deps/bin/python scripts/link_package.py build/python

install: build  ## Install the headers, the libraries, the command and the CMake package in PREFIX
	.deps/bin/cmake --install build --strip --prefix "$(PREFIX)"

wheel: build  ## Pack the Python package and the command as dist/*.whl
	rm -f dist/*.whl
	TEGULA_BUILD_DIR=build .deps/bin/python -m hatchling build --target wheel

# The tests run Vulkan and WebGPU on lavapipe. To use a GPU, name its driver's manifest in VK_DRIVER_FILES.
test: export VK_DRIVER_FILES ?= $(DEPS)/share/vulkan/icd.d/lvp_icd.x86_64.json
# Lavapipe's optimiser costs the tests more time than it saves them.
test: export GALLIVM_PERF ?= nopt
test: export TEGULA_VULKAN_MODULES = $(CURDIR)/build/modules
test: configure-tests  ## Run every test
	@rm -rf build/modules && mkdir build/modules
	.deps/bin/cmake --build --preset tests -j $(JOBS)
	@.deps/bin/python scripts/link_package.py build/python
	.deps/bin/ctest --preset tests -j $(JOBS)
	OMP_NUM_THREADS=1 .deps/bin/python -m pytest -n $(JOBS) --maxprocesses 8 --dist worksteal
	.deps/bin/spirv-val --target-env vulkan1.3 build/modules
	@# The programs of real cards, in the interpreter.
	PYTHONPATH=build/interpreted OMP_NUM_THREADS=1 .deps/bin/python -m pytest -n $(JOBS) --maxprocesses 8 --dist worksteal \
		tests/fuzz tests/python/test_attention.py tests/python/test_matmul.py tests/python/test_float8.py \
		tests/python/test_packed.py tests/python/test_pipelining.py tests/python/test_gallery.py tests/python/test_lang_library.py \
		tests/python/test_convolution.py::test_gradients_with_the_channels_last \
		tests/python/test_convolution.py::test_what_is_not_finite_stays_in_its_group \
		-k "cuda and (float16 or random_cases or pipelining or gallery or a_batch or convolution or (float8 and not every_pair))"
	.deps/bin/python -m pytest tests/web

fuzz: export VK_DRIVER_FILES ?= $(DEPS)/share/vulkan/icd.d/lvp_icd.x86_64.json
fuzz: export GALLIVM_PERF ?= nopt
fuzz: build  ## Check random programs against NumPy; takes ARGS
	PYTHONPATH=tests/fuzz OMP_NUM_THREADS=1 .deps/bin/python -m differential $(ARGS)

fuzz-readers: configure-tests  ## Fuzz the readers of files, with sanitizers; takes ARGS
	.deps/bin/cmake --preset tests -DTEGULA_FUZZ=ON >/dev/null
	.deps/bin/cmake --build --preset tests -j $(JOBS) --target tegula_python fuzz_readers
	@.deps/bin/python scripts/link_package.py build/python
	.deps/bin/python tests/fuzz/readers/campaign.py $(ARGS)

lint: configure-tests  ## Check formatting, lint and types
	@.deps/bin/clang-format --dry-run --Werror $(CXX_FILES)
	.deps/bin/ruff format --check
	.deps/bin/ruff check
	.deps/bin/python scripts/check_includes.py .
	cd web && ../.deps/bin/biome ci --error-on-warnings
	CONDA_PREFIX=$(DEPS) .deps/bin/tsc --project web
	.deps/bin/cmake --build --preset tests -j $(JOBS) --target tegula_python
	.deps/bin/mypy
	@# Without the precompiled headers, which are GCC's, and would hide a missing include.
	@mkdir -p build/lint && sed -E 's/ -Winvalid-pch -include [^ ]+//' build/compile_commands.json >build/lint/compile_commands.json
	.deps/bin/run-clang-tidy -quiet -hide-progress -j $(JOBS) -p build/lint -source-filter '^(?!.*/\.deps/).*\.cpp'

format: configure-tests  ## Format every source file
	@.deps/bin/clang-format -i $(CXX_FILES)
	.deps/bin/ruff check --select I --fix
	.deps/bin/ruff format
	cd web && ../.deps/bin/biome format --write

bench: configure-tests  ## Measure speed; ARGS goes to the benchmark
	.deps/bin/cmake --build --preset tests -j $(JOBS)
	@.deps/bin/python scripts/link_package.py build/python
	.deps/bin/python bench/run.py --output build/bench $(ARGS)
	$(if $(ARGS),,.deps/bin/python bench/sweep.py)
	$(if $(ARGS),,.deps/bin/python bench/users_kernels.py)
	$(if $(ARGS),,.deps/bin/python bench/host_time.py)
	$(if $(ARGS),,.deps/bin/python bench/decode.py)
	$(if $(ARGS),,.deps/bin/python bench/batch.py)
	$(if $(ARGS),,.deps/bin/python bench/serve.py)

clean:  ## Remove what was built; .deps stays
	rm -rf build dist

configure:
	@scripts/install-deps environment.yml
	@.deps/bin/cmake --preset release >/dev/null

configure-tests:
	@scripts/install-deps environment.yml tests/environment.yml
	@.deps/bin/cmake --preset tests >/dev/null
