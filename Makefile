CARGO ?= cargo
PYTHON ?= python3
CFLAGS ?= -O1
C_CHECKS := -std=c99 -Wall -Wextra -Werror -pedantic

TARGET := $(or $(CARGO_TARGET_DIR),target)
VENV := build/venv
CBINDGEN_VERSION := 0.29.4
CBINDGEN := $(if $(findstring $(CBINDGEN_VERSION),$(shell cbindgen --version 2>/dev/null)),cbindgen,build/bin/cbindgen)
LINK := -Idist/include -Ldist/lib -lmxnet -lm

.PHONY: all demo test test-slow lint headers bench clean

all:
	$(CARGO) build --release --locked -p mxide-capi
	mkdir -p dist/lib/pkgconfig
	install -C $(TARGET)/release/libmxnet.so dist/lib/
	cp src/capi/mxnet.pc dist/lib/pkgconfig/
	cp -R include dist/

demo: build/demo
	cd build && LD_LIBRARY_PATH=../dist/lib ./demo

build/demo: examples/train_and_predict.c all
	mkdir -p build
	$(CC) $(C_CHECKS) $(CFLAGS) $< $(LINK) -o $@

build/conformance: $(wildcard capi-tests/*) all
	mkdir -p build
	$(CC) $(C_CHECKS) $(CFLAGS) -D_XOPEN_SOURCE=700 $(filter %.c,$^) $(LINK) -pthread -o $@

test: lint build/demo build/conformance $(VENV)/ready
	$(CARGO) test --release --locked --workspace
	MXIDE_ISA=avx2 $(CARGO) test --release --locked --workspace -q
	MXIDE_ISA=portable $(CARGO) test --release --locked --workspace -q
	$(VENV)/bin/python -m pytest -q

test-slow: build/conformance
	MXIDE_ISA=avx2 LD_LIBRARY_PATH=dist/lib valgrind -q --error-exitcode=1 build/conformance

lint: $(VENV)/ready $(filter build/%,$(CBINDGEN))
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy benches
	CBINDGEN=$(CBINDGEN) ci/headers.sh build/include
	diff -ru include build/include

headers: $(filter build/%,$(CBINDGEN))
	CBINDGEN=$(CBINDGEN) ci/headers.sh include

bench: all $(VENV)/ready
	$(VENV)/bin/python benches/compare.py dist/lib/libmxnet.so

build/bin/cbindgen:
	$(CARGO) install --locked --version $(CBINDGEN_VERSION) --root build cbindgen

$(VENV)/ready: tests/requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@

clean:
	rm -rf build dist $(TARGET)
