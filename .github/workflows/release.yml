# A tag such as v1.2.3 builds the binaries and drafts a release. Started by hand, it only builds.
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
      # So that users need no Visual C++ runtime.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - name: Install the tools that the container lacks
        if: matrix.container
        run: |
          dnf install --assumeyes gcc git gzip tar
          curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y --default-toolchain none
          echo "$HOME/.cargo/bin" >> "$GITHUB_PATH"
      - uses: actions/checkout@v4
      - name: Build
        run: |
          rustup toolchain install stable --profile minimal --target "$TARGET"
          cargo +stable install --locked --path . --target "$TARGET" --root built
          mkdir -p "$FOLDER/weights"
          cp -R built/bin/ouzel* README.md LICENSE CITATION.cff docs "$FOLDER"
          cp weights/README.md "$FOLDER/weights"
      - name: Play a move
        run: echo go | "$FOLDER/ouzel" --backend cpu | grep '^bestmove [a-h]'
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test "$("$FOLDER/ouzel" --version)" = "ouzel ${GITHUB_REF_NAME#v}"
      - name: Pack
        run: |
          mkdir archives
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
