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
      # The script installs packages, for which it must be root.
      - run: sudo --preserve-env env "PATH=$PATH" .ci/run

  artifacts:
    if: startsWith(github.ref, 'refs/tags/')
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 90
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
          rustup target add aarch64-unknown-linux-gnu
          sudo apt-get update -q
          sudo apt-get install -qy cmake golang-go openmpi-bin mpich qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
      # This builds both wheels and both tarballs, and tries each as a user would.
      - run: make test-install
      - uses: actions/upload-artifact@v4
        with:
          name: mxide-${{ github.ref_name }}
          path: |
            build/*.whl
            build/*.tar.gz
          if-no-files-found: error
