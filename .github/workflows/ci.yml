name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      # The original library's tests need a NumPy that later Pythons lack.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup default 1.95.0
      - run: .ci/run

  artifacts:
    if: startsWith(github.ref, 'refs/tags/')
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    defaults:
      run:
        # So that micromamba is on the path.
        shell: bash -el {0}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: |
          rustup default 1.95.0
          rustup target add aarch64-unknown-linux-gnu x86_64-pc-windows-gnullvm aarch64-apple-darwin
          sudo apt-get update -q
          sudo apt-get install -qy cmake golang-go openmpi-bin mpich qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
          sudo apt-get install -qy --no-install-recommends wine wine64
      # This builds every wheel and tarball, and tries each as far as Linux can.
      - run: make test-install test-windows test-macos
      - uses: actions/upload-artifact@v4
        with:
          name: mxide-${{ github.ref_name }}
          path: |
            build/*.whl
            build/*.tar.gz
          if-no-files-found: error

  native:
    needs: artifacts
    strategy:
      fail-fast: false
      matrix:
        include:
          - { system: windows, runner: windows-2025, tag: win_amd64 }
          - { system: macos, runner: macos-15, tag: macosx_11_0_arm64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          name: mxide-${{ github.ref_name }}
          path: build
      - name: Try the tarball and the wheel that Linux built
        run: |
          python -m pip install -r ci/requirements.txt build/*-${{ matrix.tag }}.whl
          python -m pytest -q --noconftest tests/slow/check_${{ matrix.system }}.py
          python examples/train.py
          python tests/slow/load_with_workers.py
      - name: Build with this system's own tools, and try that
        run: |
          rustup default 1.95.0
          cargo test --release --locked -p mxide-sys -p mxide-kernels
          python -m pip install --force-reinstall --no-deps .
          python examples/train.py
          python tests/slow/load_with_workers.py
