# Every target sets up what it needs under .deps, without root. See docs/development.md.
PREFIX ?= $(HOME)/.local
DIST ?= dist
FUZZ_SECONDS ?= 600
MODEL ?= examples/digits.onnx
DEPS := $(CURDIR)/.deps
ENV := $(DEPS)/env
PYTHON := $(ENV)/bin/python
PIP := -m pip install --quiet --disable-pip-version-check --root-user-action ignore
SERVERS := $(patsubst bench/%.txt,$(DEPS)/%/stamp,$(wildcard bench/servers/*.txt))
EXTRAS := $(patsubst tests/%.txt,$(DEPS)/%/stamp,$(wildcard tests/extras/*.txt))
CMAKE := $(ENV)/bin/cmake
CONFIGURE := $(CMAKE) -S . -G Ninja --log-level WARNING -DCMAKE_MAKE_PROGRAM=$(ENV)/bin/ninja \
	-DCMAKE_PREFIX_PATH=$(ENV) -DPLUMB_RUNTIME_PREFIX=$(ENV) -DPLUMB_WERROR=ON \
	-DPLUMB_PORTABLE_PREFIX=$(DEPS)/portable -DPython_EXECUTABLE=$(PYTHON)

# Counting is atomic, since threads that lose counts make branches that never ran seem to.
COUNTING := -Og --coverage -fprofile-update=atomic -fprofile-filter-files=^$(CURDIR)/src/ \
	-include $(CURDIR)/tests/counted_exit.h
# There is a worker more than there are cores, since many tests wait.
PYTEST := $(PYTHON) -m pytest -n $$(($$(nproc) + 1)) --maxprocesses 8 --dist loadgroup

.PHONY: all demo test coverage fuzz promises bench lint models install wheel dist clean sanitized \
	gpu-bundle test-gpu bench-gpu

all: build/build.ninja
	@$(CMAKE) --build build

demo: all
	@scripts/demo "$(MODEL)"

test: all sanitized $(ENV)/tests.stamp $(ENV)/wheel.stamp $(EXTRAS)
	@$(CMAKE) --build build --target test-programs
	$(PYTEST) $(ARGS)

# What is left out runs on other builds, or would take hours with counters in its loops.
# The reference's loops do count past 2^32, which gcovr would take for a fault of gcov.
coverage: all build-coverage/build.ninja $(ENV)/tests.stamp $(ENV)/lint.stamp $(EXTRAS)
	@$(CMAKE) --build build --target test-programs
	@$(CMAKE) --build build-coverage --target all test-programs
	@find build-coverage -name '*.gcda' -delete
	TESTED_BUILDS=build-coverage $(PYTEST) --ignore tests/test_install.py \
		--ignore tests/test_real_models.py -k 'not thread_races and not under_python' $(ARGS)
	$(ENV)/bin/gcovr -j "$$(nproc)" --filter src/ --print-summary --fail-under-line 90 \
		--fail-under-branch 80 --gcov-suspicious-hits-threshold 0 \
		--html-nested build-coverage/report/ build-coverage

fuzz: build-fuzz/build.ninja $(ENV)/tests.stamp
	@$(CMAKE) --build build-fuzz --target fuzz
	PATH="$(ENV)/bin:$$PATH" scripts/fuzz $(FUZZ_SECONDS) $(ONLY)

promises: all $(ENV)/tests.stamp
	$(PYTHON) tests/promises.py

bench: all models $(DEPS)/models/t5.onnx $(DEPS)/models/resnet18.onnx $(ENV)/peers.stamp \
		$(ENV)/wheel.stamp $(DEPS)/torchpipe/stamp $(SERVERS)
	@$(CMAKE) --build build --target bench-programs
	$(PYTHON) bench/run.py $(ONLY)

# The bundle has a Makefile of its own, for a machine that can fetch nothing. See docs/cuda.md.
gpu-bundle: all $(ENV)/tests.stamp
	@$(CMAKE) --build build --target test-programs bench-programs
	PATH="$(ENV)/bin:$$PATH" scripts/gpu-bundle build/plumb-gpu.tar.xz

test-gpu bench-gpu: gpu-bundle
	$(MAKE) -C build/plumb-gpu $@

lint: all $(ENV)/tests.stamp $(ENV)/lint.stamp
	PATH="$(ENV)/bin:$$PATH" .ci/lint

models: $(DEPS)/models/gpt2.onnx

install: all
	$(CMAKE) --install build --prefix "$(PREFIX)"

# Both are packed from what is in build. See docs/install.md.
wheel: all $(ENV)/wheel.stamp
	PATH="$(ENV)/bin:$$PATH" scripts/pack wheel "$(DIST)"

dist: all
	PATH="$(ENV)/bin:$$PATH" scripts/pack archive "$(DIST)"

clean:
	rm -rf build build-* dist

sanitized: build-sanitize/build.ninja build-threads/build.ninja
	@$(CMAKE) --build build-sanitize --target all test-programs
	@$(CMAKE) --build build-threads --target test_pipe test_serve cpu

build/build.ninja: $(ENV)/runtimes.stamp $(DEPS)/portable/stamp
	$(CONFIGURE) -B build

build-sanitize/build.ninja: $(ENV)/runtimes.stamp $(DEPS)/portable/stamp
	$(CONFIGURE) -B build-sanitize -DPLUMB_SANITIZE=ON

build-coverage/build.ninja: $(ENV)/runtimes.stamp $(DEPS)/portable/stamp
	$(CONFIGURE) -B build-coverage -DPLUMB_WERROR=OFF -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS="$(COUNTING)"

build-fuzz/build.ninja: $(ENV)/runtimes.stamp $(DEPS)/portable/stamp
	$(CONFIGURE) -B build-fuzz -DPLUMB_WERROR=OFF -DCMAKE_C_COMPILER=clang -DPLUMB_SANITIZE=ON -DPLUMB_FUZZ=ON

build-threads/build.ninja: $(ENV)/runtimes.stamp
	$(CONFIGURE) -B build-threads -DPLUMB_SANITIZE_THREADS=ON

$(ENV)/runtimes.stamp: environment.yml requirements.txt
	scripts/create-env $(ENV)
	$(PYTHON) $(PIP) -r requirements.txt
	@touch $@

$(DEPS)/portable/stamp: cmake/portable.txt | $(ENV)/runtimes.stamp
	grep '^[a-z]' $< | xargs -d '\n' scripts/create-env $(@D)
	@touch $@

$(ENV)/wheel.stamp: scripts/requirements.txt $(ENV)/runtimes.stamp
	$(PYTHON) $(PIP) -r $<
	@touch $@

$(ENV)/tests.stamp: tests/requirements.txt $(ENV)/runtimes.stamp
	$(PYTHON) $(PIP) -r $<
	@touch $@

$(ENV)/peers.stamp: bench/peers.txt $(ENV)/tests.stamp
	$(PYTHON) $(PIP) -r $<
	@touch $@

$(DEPS)/torchpipe/stamp: bench/torchpipe.txt | $(ENV)/runtimes.stamp
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) -r $<
	@touch $@

$(DEPS)/servers/%/stamp: bench/servers/%.txt | $(ENV)/runtimes.stamp
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) -r $<
	@touch $@

# Only TensorFlow's libraries are needed.
$(DEPS)/extras/tensorflow/stamp: EXTRA_FLAGS := --no-deps
$(DEPS)/extras/%/stamp: tests/extras/%.txt | $(ENV)/runtimes.stamp
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) --no-compile $(EXTRA_FLAGS) -r $<
	@touch $@

$(ENV)/lint.stamp: .ci/requirements.txt $(ENV)/runtimes.stamp
	$(PYTHON) $(PIP) -r $<
	@touch $@

$(DEPS)/models/gpt2.onnx: | $(ENV)/runtimes.stamp
	$(PYTHON) -m venv $(DEPS)/export
	$(DEPS)/export/bin/python $(PIP) -r bench/requirements.txt
	$(DEPS)/export/bin/python bench/models.py $(@D) minilm resnet50 bert vit gpt2

$(DEPS)/models/t5.onnx $(DEPS)/models/resnet18.onnx: | $(DEPS)/models/gpt2.onnx
	$(DEPS)/export/bin/python bench/models.py $(@D) $(basename $(@F))
