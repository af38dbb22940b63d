CARGO ?= cargo
PYTHON ?= python3
FEATURES ?=
PREFIX ?= /usr/local
# Which library `make install` installs: v1 for the interface of MXNet 1.9.1, or legacy for that of 2017.
ABI ?= v1
# What `make wheel` and `make dist` build for: linux on x86_64 or aarch64, windows on x86_64, or macos on aarch64.
SYSTEM ?= linux
ARCH ?= $($(SYSTEM)_ARCH)
FUZZ_SECONDS ?= 20
# Arguments for benches/compare_drawn.py and benches/sweep.py.
DRAWN ?=
SWEEP ?=
CFLAGS ?= -O1
C_CHECKS := -std=c99 -Wall -Wextra -Werror -pedantic

linux_ARCH := $(shell uname -m)
linux_TAG = manylinux2014_$(ARCH)
linux_SUFFIX := so
windows_ARCH := x86_64
windows_TAG := win_amd64
windows_SUFFIX := dll
macos_ARCH := aarch64
macos_TAG := macosx_11_0_arm64
macos_SUFFIX := dylib

TARGET := $(or $(CARGO_TARGET_DIR),target)
VENV := build/venv
TOOLS := build/tools
PORTABLE := build/portable/$(SYSTEM)-$(ARCH)
# The package's compiled calls, where the tests and the benchmarks import them.
CALLS := python/mxide/_calls.abi3.so
CALLS_CRATE := --locked --manifest-path python/calls/Cargo.toml --target-dir build/calls
CBINDGEN_VERSION := 0.29.4
CBINDGEN := $(if $(findstring $(CBINDGEN_VERSION),$(shell cbindgen --version 2>/dev/null)),cbindgen,build/bin/cbindgen)
INSTALLED := $(if $(filter v1,$(ABI)),dist,$(if $(filter legacy,$(ABI)),dist/legacy))

.PHONY: all install portable dist wheel demo haskell-demo test test-slow test-valgrind test-aarch64 test-s3 test-install \
  test-network test-fuzz test-large test-model test-memory lint headers bench bench-cluster bench-growth sweep clean \
  test-windows test-macos gpu-kit test-gpu-libraries bench-gpu-counts bench-serving test-tools test-onnx bench-drawn \
  bench-precision test-peaks

# $(call need,PROGRAM,PACKAGE)
need = @command -v $(1) >/dev/null || { echo "Install $(2)." >&2; exit 1; }

# $(call link,PREFIX)
link = -I$(1)/include -L$(1)/lib -lmxnet -lm

# $(call lay_out_one,PREFIX,CRATE)
define lay_out_one
mkdir -p $(1)/lib/pkgconfig $(1)/lib/cmake/mxnet
cp src/capi/$(2)/mxnet.pc $(1)/lib/pkgconfig/
cp src/capi/mxnet-config.cmake $(1)/lib/cmake/mxnet/
cp -R include $(1)/
endef

# $(call lay_out,PREFIX): all but the libraries.
define lay_out
$(call lay_out_one,$(1),v1)
$(call lay_out_one,$(1)/legacy,legacy)
cp -R src/capi/legacy/include $(1)/legacy/
endef

all:
	$(call need,$(CARGO),Rust from https://rustup.rs)
	$(call need,$(CC),the package build-essential)
	$(CARGO) build --release --locked -p mxide-capi -p mxide-capi-legacy --features "$(FEATURES)"
	$(call lay_out,dist)
	install -C $(TARGET)/release/libmxnet.so dist/lib/libmxnet.so
	install -C $(TARGET)/release/libmxnet_legacy.so dist/legacy/lib/libmxnet.so

$(CALLS): $(wildcard python/calls/*.rs python/calls/Cargo.*)
	PYO3_NO_PYTHON=1 $(CARGO) build --release $(CALLS_CRATE)
	install build/calls/release/libmxide_calls.so $@

install: all
	$(if $(INSTALLED),,$(error ABI must be v1 or legacy))
	cd $(INSTALLED) && find include lib -type f -exec install -D -m 644 {} "$(abspath $(DESTDIR)$(PREFIX))/{}" \;

portable: $(TOOLS)/ready
	$(call need,$(CARGO),Rust from https://rustup.rs)
	$(if $($(SYSTEM)_TAG),,$(error SYSTEM must be linux, windows or macos))
	PATH="$(abspath $(TOOLS))/bin:$$PATH" FEATURES="$(FEATURES)" ci/$(SYSTEM).sh $(ARCH) $(PORTABLE)

dist: portable
	rm -rf $(PORTABLE)/mxide
	$(call lay_out,$(PORTABLE)/mxide)
	cp $(PORTABLE)/libmxnet.* $(PORTABLE)/mxide/lib/
	cp $(PORTABLE)/legacy/libmxnet.* $(PORTABLE)/mxide/legacy/lib/
	cp LICENSE $(PORTABLE)/mxide/
	tar czf build/mxide-$(SYSTEM)-$(ARCH).tar.gz -C $(PORTABLE) mxide

# The second wheel is named mxnet, and only requires the first.
wheel: portable
	rm -f build/mxide-*-$($(SYSTEM)_TAG).whl
	MXIDE_LIBRARY=$(abspath $(PORTABLE))/libmxnet.$($(SYSTEM)_SUFFIX) MXIDE_PLATFORM=$($(SYSTEM)_TAG) \
	  MXIDE_CALLS=$(if $(filter linux,$(SYSTEM)),$(abspath $(PORTABLE))/_calls.abi3.so) \
	  $(TOOLS)/bin/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir build . python/mxnet-wheel/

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

test: test-tools lint build/demo build/conformance build/conformance-legacy $(CALLS) $(VENV)/ready
	$(CARGO) test --release --locked --workspace
	MXIDE_ISA=avx2 $(CARGO) test --release --locked --workspace -q
	MXIDE_ISA=portable $(CARGO) test --release --locked --workspace -q
	$(VENV)/bin/python -m pytest -q -n 2 --dist worksteal

test-tools:
	ci/test-tools.sh

# Optimising the model checker would take longer than running it.
test-model:
	$(CARGO) clippy --locked -p mxide-engine --features model-check --test model -- -D warnings
	CARGO_PROFILE_DEV_OPT_LEVEL=0 $(CARGO) test --locked -p mxide-engine --features model-check --test model

test-slow: test-model test-memory test-valgrind haskell-demo test-aarch64 test-s3 test-install test-network test-fuzz \
  test-gpu-libraries test-windows test-macos test-peaks test-onnx

test-onnx: all $(VENV)/ready
	$(VENV)/bin/python -m pytest -q tests/slow/check_onnx.py

test-peaks: all $(VENV)/ready
	$(VENV)/bin/python -m pytest -q tests/slow/check_peaks.py

test-memory: all $(VENV)/ready
	MXIDE_TEST_CAP_STEP=0.3 $(VENV)/bin/python -m pytest -q tests/test_memory.py -k cap

test-valgrind: build/conformance
	MXIDE_ISA=avx2 LD_LIBRARY_PATH=dist/lib valgrind -q --error-exitcode=1 build/conformance

test-install: all $(CALLS) $(VENV)/ready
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

# The kit goes to other machines, so its library and its programs are linked for glibc 2.17.
gpu-kit: WITH_TOOLS = PATH="$(abspath $(TOOLS))/bin:$$PATH"
gpu-kit: KIT_CC = $(WITH_TOOLS) $(PORTABLE)/zig-cc $(C_CHECKS) $(CFLAGS) -s -Iinclude
gpu-kit: portable $(VENV)/ready
	rm -rf build/gpu-kit
	$(KIT_CC) -D_XOPEN_SOURCE=700 capi-tests/*.c -L$(PORTABLE) -lmxnet -lm -pthread -o $(PORTABLE)/conformance
	$(KIT_CC) examples/train_and_predict.c -L$(PORTABLE) -lmxnet -lm -o $(PORTABLE)/demo
	$(WITH_TOOLS) CC=$(PORTABLE)/zig-cc $(VENV)/bin/python ci/gpu_kit.py \
	  build/gpu-kit $(PORTABLE)/libmxnet.so $(PORTABLE)

test-aarch64:
	ci/aarch64.sh

test-windows: $(TOOLS)/ready
	$(call need,wine,the packages wine and wine64)
	$(MAKE) wheel dist SYSTEM=windows
	$(TOOLS)/bin/python -m pytest -q --noconftest tests/slow/check_windows.py

test-macos: $(TOOLS)/ready
	$(MAKE) wheel dist SYSTEM=macos
	$(TOOLS)/bin/python -m pytest -q --noconftest tests/slow/check_macos.py

test-s3: $(VENV)/ready
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r tests/slow/requirements.txt
	$(CARGO) clippy --locked -p mxide-runtime --features s3 -- -D warnings
	$(CARGO) build --locked -p mxide-capi --features s3
	MXIDE_TEST_LIBRARY=$(TARGET)/debug/libmxnet.so $(VENV)/bin/python -m pytest -q tests/slow/check_s3.py

lint: $(VENV)/ready $(filter build/%,$(CBINDGEN))
	$(CARGO) fmt --check
	$(CARGO) fmt --check --manifest-path fuzz/Cargo.toml
	$(CARGO) fmt --check --manifest-path python/calls/Cargo.toml
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	PYO3_NO_PYTHON=1 $(CARGO) clippy --release $(CALLS_CRATE) -- -D warnings
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy benches examples fuzz python src
	CBINDGEN=$(CBINDGEN) ci/headers.sh build/headers
	diff -ru include build/headers/include
	diff -ru src/capi/legacy/include build/headers/src/capi/legacy/include

headers: $(filter build/%,$(CBINDGEN))
	CBINDGEN=$(CBINDGEN) ci/headers.sh .

bench: bench-drawn
	PYTHONPATH=build/peers $(VENV)/bin/python benches/compare.py dist/lib/libmxnet.so

bench-drawn: all $(CALLS) build/peers/ready
	PYTHONPATH=build/peers $(VENV)/bin/python benches/compare_drawn.py dist/lib/libmxnet.so $(DRAWN)

bench-precision: all $(CALLS) build/peers/ready
	PYTHONPATH=build/peers $(VENV)/bin/python benches/precision.py dist/lib/libmxnet.so

build/peers/ready: benches/requirements.txt $(VENV)/ready
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --no-deps --upgrade --target build/peers -r $<
	touch $@

bench-cluster: all $(VENV)/ready
	$(VENV)/bin/python benches/cluster.py dist/lib/libmxnet.so

bench-growth: all $(VENV)/ready
	$(VENV)/bin/python benches/growth.py dist/lib/libmxnet.so

bench-serving: all $(VENV)/ready
	$(VENV)/bin/python benches/serving.py dist/lib/libmxnet.so

bench-gpu-counts: all $(VENV)/ready
	MXNET_LIBRARY_PATH=$(abspath dist/lib/libmxnet.so) PYTHONPATH=tests/gpu $(VENV)/bin/python benches/gpu_counts.py

sweep: all $(VENV)/ready
	$(VENV)/bin/python benches/sweep.py dist/lib/libmxnet.so $(SWEEP)

build/bin/cbindgen:
	$(CARGO) install --locked --debug --version $(CBINDGEN_VERSION) --root build cbindgen

$(TOOLS)/ready: ci/requirements.txt
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@

$(VENV)/ready: tests/requirements.txt | test-tools
	PYTHON=$(PYTHON) ci/test-venv.sh $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@

clean:
	rm -rf build dist $(TARGET) $(CALLS)
