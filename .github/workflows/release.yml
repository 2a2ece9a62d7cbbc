# A tag such as v1.2.3 builds the binaries and the wheels, and drafts a release. Started by hand, it only builds.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # A binary needs the C library that it was built with, and this one is RHEL 8's.
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, container: "almalinux:8" }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, container: "almalinux:8" }
          - { runner: windows-latest, target: x86_64-pc-windows-msvc }
          - { runner: macos-latest, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      TARGET: ${{ matrix.target }}
      FOLDER: ouzel-${{ matrix.target }}
      RUSTUP_TOOLCHAIN: stable
      # So that users need no Visual C++ runtime.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - name: Install the tools that the container lacks
        if: matrix.container
        run: |
          dnf install --assumeyes binutils gcc git gzip python3.11 tar
          python3.11 -m venv "$HOME/python"
          echo "$HOME/python/bin" >> "$GITHUB_PATH"
          curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y --default-toolchain none
          echo "$HOME/.cargo/bin" >> "$GITHUB_PATH"
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        if: ${{ !matrix.container }}
        with:
          python-version: "3.11"
      - name: Build
        run: |
          rustup toolchain install stable --profile minimal --target "$TARGET"
          cargo install --locked --path . --target "$TARGET" --root built
          mkdir -p "$FOLDER/weights"
          cp -R built/bin/ouzel* README.md LICENSE CITATION.cff docs "$FOLDER"
          cp weights/README.md "$FOLDER/weights"
      - name: Play a move
        run: echo go | "$FOLDER/ouzel" --backend cpu | grep '^bestmove [a-h]'
      - name: Check that the binary needs no glibc after 2.28
        if: matrix.container
        run: |
          newest=$(objdump --dynamic-syms "$FOLDER/ouzel" | grep -o 'GLIBC_2\.[0-9]*' | sort -V | tail -n 1)
          test "${newest#GLIBC_2.}" -le 28
      - name: Build and test the wheel
        # Without `CI`, the tests that need an OpenCL driver are skipped.
        run: |
          python -m pip install --upgrade --constraint .ci/requirements.txt maturin pip
          env -u CI .ci/wheel --release --target "$TARGET" --compatibility pypi
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test "$("$FOLDER/ouzel" --version)" = "ouzel ${GITHUB_REF_NAME#v}"
      - name: Pack
        run: |
          mkdir archives
          cp target/wheels/*.whl archives
          if [ "$TARGET" = x86_64-unknown-linux-gnu ]; then
            maturin sdist --out archives
          fi
          if [ "$RUNNER_OS" = Windows ]; then
            7z a "archives/$FOLDER.zip" "$FOLDER"
          else
            tar czf "archives/$FOLDER.tar.gz" "$FOLDER"
          fi
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: archives

  draft:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum ouzel-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes ouzel-* SHA256SUMS
