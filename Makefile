CARGO ?= cargo
PYTHON ?= python3
FEATURES ?=
PREFIX ?= /usr/local
# Which library `make install` installs: v1 for the interface of MXNet 1.9.1, or legacy for that of 2017.
ABI ?= v1
# What `make wheel` and `make dist` build for: x86_64 or aarch64.
ARCH ?= $(shell uname -m)
FUZZ_SECONDS ?= 20
CFLAGS ?= -O1
C_CHECKS := -std=c99 -Wall -Wextra -Werror -pedantic

TARGET := $(or $(CARGO_TARGET_DIR),target)
VENV := build/venv
TOOLS := build/tools
PORTABLE := build/portable/$(ARCH)
CBINDGEN_VERSION := 0.29.4
CBINDGEN := $(if $(findstring $(CBINDGEN_VERSION),$(shell cbindgen --version 2>/dev/null)),cbindgen,build/bin/cbindgen)
INSTALLED := $(if $(filter v1,$(ABI)),dist,$(if $(filter legacy,$(ABI)),dist/legacy))

.PHONY: all install portable dist wheel demo haskell-demo test test-slow test-valgrind test-aarch64 test-s3 test-install \
  test-network test-fuzz test-large test-model test-memory lint headers bench bench-cluster sweep clean \
  gpu-kit test-gpu-libraries bench-gpu-counts

# $(call need,PROGRAM,PACKAGE)
need = @command -v $(1) >/dev/null || { echo "Install $(2)." >&2; exit 1; }

# $(call link,PREFIX)
link = -I$(1)/include -L$(1)/lib -lmxnet -lm

# $(call lay_out_one,PREFIX,LIBRARY,CRATE)
define lay_out_one
mkdir -p $(1)/lib/pkgconfig $(1)/lib/cmake/mxnet
install -C $(2) $(1)/lib/libmxnet.so
cp src/capi/$(3)/mxnet.pc $(1)/lib/pkgconfig/
cp src/capi/mxnet-config.cmake $(1)/lib/cmake/mxnet/
cp -R include $(1)/
endef

# $(call lay_out,PREFIX,FOLDER OF THE LIBRARIES)
define lay_out
$(call lay_out_one,$(1),$(2)/libmxnet.so,v1)
$(call lay_out_one,$(1)/legacy,$(2)/libmxnet_legacy.so,legacy)
cp -R src/capi/legacy/include $(1)/legacy/
endef

all:
	$(call need,$(CARGO),Rust from https://rustup.rs)
	$(call need,$(CC),the package build-essential)
	$(CARGO) build --release --locked -p mxide-capi -p mxide-capi-legacy --features "$(FEATURES)"
	$(call lay_out,dist,$(TARGET)/release)

install: all
	$(if $(INSTALLED),,$(error ABI must be v1 or legacy))
	cd $(INSTALLED) && find include lib -type f -exec install -D -m 644 {} "$(abspath $(DESTDIR)$(PREFIX))/{}" \;

portable: $(TOOLS)/ready
	$(call need,$(CARGO),Rust from https://rustup.rs)
	PATH="$(abspath $(TOOLS))/bin:$$PATH" FEATURES="$(FEATURES)" ci/portable.sh $(ARCH) $(PORTABLE)

dist: portable
	rm -rf $(PORTABLE)/mxide
	$(call lay_out,$(PORTABLE)/mxide,$(PORTABLE))
	cp LICENSE $(PORTABLE)/mxide/
	tar czf build/mxide-$(ARCH).tar.gz -C $(PORTABLE) mxide

wheel: portable
	MXIDE_LIBRARY=$(abspath $(PORTABLE))/libmxnet.so MXIDE_PLATFORM=manylinux2014_$(ARCH) \
	  $(TOOLS)/bin/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir build .

demo: build/demo
	cd build && LD_LIBRARY_PATH=../dist/lib ./demo

build/demo: examples/train_and_predict.c all
	mkdir -p build
	$(CC) $(C_CHECKS) $(CFLAGS) $< $(call link,dist) -o $@

haskell-demo: all
	$(call need,ghc,the package ghc)
	$(call need,c2hs,the package c2hs)
	mkdir -p build/haskell
	c2hs -C-Idist/legacy/include -t build/haskell -o MXNet.hs examples/haskell/MXNet.chs
	ghc -v0 -Wall -ibuild/haskell -outputdir build/haskell examples/haskell/Main.hs -Ldist/legacy/lib -lmxnet \
	  -o build/haskell/demo
	cd build/haskell && LD_LIBRARY_PATH=../../dist/legacy/lib ./demo

build/conformance: BUILT := dist
build/conformance-legacy: BUILT := dist/legacy
build/conformance build/conformance-legacy: $(wildcard capi-tests/*) all
	mkdir -p build
	$(CC) $(C_CHECKS) $(CFLAGS) -D_XOPEN_SOURCE=700 $(filter %.c,$^) $(call link,$(BUILT)) -pthread -o $@

test: lint build/demo build/conformance build/conformance-legacy $(VENV)/ready
	$(CARGO) test --release --locked --workspace
	MXIDE_ISA=avx2 $(CARGO) test --release --locked --workspace -q
	MXIDE_ISA=portable $(CARGO) test --release --locked --workspace -q
	$(VENV)/bin/python -m pytest -q -n 2 --dist worksteal

# Optimising the model checker would take longer than running it.
test-model:
	$(CARGO) clippy --locked -p mxide-engine --features model-check --test model -- -D warnings
	CARGO_PROFILE_DEV_OPT_LEVEL=0 $(CARGO) test --locked -p mxide-engine --features model-check --test model

test-slow: test-model test-memory test-valgrind haskell-demo test-aarch64 test-s3 test-install test-network test-fuzz \
  test-gpu-libraries

test-memory: all $(VENV)/ready
	MXIDE_TEST_CAP_STEP=0.3 $(VENV)/bin/python -m pytest -q tests/test_memory.py -k cap

test-valgrind: build/conformance
	MXIDE_ISA=avx2 LD_LIBRARY_PATH=dist/lib valgrind -q --error-exitcode=1 build/conformance

test-install: all $(VENV)/ready
	$(MAKE) wheel dist ARCH=x86_64
	$(MAKE) wheel dist ARCH=aarch64
	$(VENV)/bin/python -m pytest -q tests/slow/check_install.py

test-network: all $(VENV)/ready
	$(call need,ip,the package iproute2)
	$(VENV)/bin/python -m pytest -q tests/slow/check_network.py

test-fuzz: all $(VENV)/ready
	$(CARGO) clippy --locked --manifest-path fuzz/Cargo.toml --target-dir build/fuzz -- -D warnings
	ci/fuzz.sh $(FUZZ_SECONDS)

test-large: all $(VENV)/ready
	MXIDE_LARGE_TENSORS=1 $(VENV)/bin/python -m pytest -q tests/slow/check_large.py

test-gpu-libraries: all $(VENV)/ready
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --no-deps --upgrade --target build/nvidia \
	  -r tests/gpu/requirements.txt
	$(VENV)/bin/python -m pytest -q tests/gpu/check_real_libraries.py

gpu-kit: build/conformance build/demo $(VENV)/ready
	rm -rf build/gpu-kit
	$(VENV)/bin/python ci/gpu_kit.py build/gpu-kit dist/lib/libmxnet.so

test-aarch64:
	ci/aarch64.sh

test-s3: $(VENV)/ready
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r tests/slow/requirements.txt
	$(CARGO) clippy --locked -p mxide-runtime --features s3 -- -D warnings
	$(CARGO) build --locked -p mxide-capi --features s3
	MXIDE_TEST_LIBRARY=$(TARGET)/debug/libmxnet.so $(VENV)/bin/python -m pytest -q tests/slow/check_s3.py

lint: $(VENV)/ready $(filter build/%,$(CBINDGEN))
	$(CARGO) fmt --check
	$(CARGO) fmt --check --manifest-path fuzz/Cargo.toml
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy benches examples fuzz python src
	CBINDGEN=$(CBINDGEN) ci/headers.sh build/headers
	diff -ru include build/headers/include
	diff -ru src/capi/legacy/include build/headers/src/capi/legacy/include

headers: $(filter build/%,$(CBINDGEN))
	CBINDGEN=$(CBINDGEN) ci/headers.sh .

bench: all $(VENV)/ready
	$(VENV)/bin/python benches/compare.py dist/lib/libmxnet.so

bench-cluster: all $(VENV)/ready
	$(VENV)/bin/python benches/cluster.py dist/lib/libmxnet.so

bench-gpu-counts: all $(VENV)/ready
	MXNET_LIBRARY_PATH=$(abspath dist/lib/libmxnet.so) PYTHONPATH=tests/gpu $(VENV)/bin/python benches/gpu_counts.py

sweep: all $(VENV)/ready
	$(VENV)/bin/python benches/sweep.py dist/lib/libmxnet.so

build/bin/cbindgen:
	$(CARGO) install --locked --debug --version $(CBINDGEN_VERSION) --root build cbindgen

$(TOOLS)/ready: ci/requirements.txt
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@

$(VENV)/ready: tests/requirements.txt
	$(call need,c++,the package build-essential)
	$(call need,pkg-config,the package pkg-config)
	$(call need,go,the package golang-go)
	$(call need,mpirun.openmpi,the package openmpi-bin)
	$(call need,mpirun.mpich,the package mpich)
	@$(PYTHON) -c 'import ensurepip' || { echo "Install the package python3-venv." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@

clean:
	rm -rf build dist $(TARGET)
