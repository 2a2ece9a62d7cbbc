name: Test

on:
  push:
    branches: ["**"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  linux:
    runs-on: ubuntu-latest
    # Debian has every tool that the checks install, and this is the oldest Rust that Ouzel supports.
    container:
      image: rust:1.95-bookworm
      # Tests wait for processes to end, which needs their orphans reaped.
      options: --init
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: .ci/run

  other:
    strategy:
      fail-fast: false
      matrix:
        runner: [windows-latest, macos-latest]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup update --no-self-update stable
      - run: python -m pip install --constraint .ci/requirements.txt chess maturin numpy
      # Without `CI`, a test that lacks a driver or a tool is skipped, and says so.
      - name: Test the crate
        run: env -u CI cargo test --locked --no-fail-fast
      - name: Test the wheel
        if: ${{ !cancelled() }}
        run: env -u CI .ci/wheel
