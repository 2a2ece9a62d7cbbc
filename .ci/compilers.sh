#!/usr/bin/env bash
# Unpacks the offline GPU compilers into target/compilers, for the tests of src/devices/tuning/offline.rs.
# Those also need the Debian packages clang-19, libigc1, libigdfcl1 and libigdgmm12.
set -euo pipefail
cd "$(dirname "$0")/.."

[[ -d target/compilers ]] && exit
mkdir -p target
work=$(mktemp --directory target/compilers.XXXX)
trap 'rm -rf "$work"' EXIT

(
    cd "$work"
    # Installed, Intel's would put one more platform before every user of this machine.
    apt-get download -qq intel-opencl-icd libclc-19 rocm-device-libs
    for package in *.deb; do
        dpkg-deb --extract "$package" .
    done
    python3 -m venv python
    python/bin/pip install --quiet --disable-pip-version-check --target cuda nvidia-cuda-nvcc-cu12==12.9.86

    mkdir -p tools/{amd,intel,nvidia}
    mv usr/lib/*/amdgcn/bitcode/*.bc tools/amd
    mv usr/bin/ocloc usr/lib/*/libocloc.so tools/intel
    mv usr/lib/clc/nvptx64--nvidiacl.bc cuda/nvidia/cuda_nvcc/bin/ptxas tools/nvidia
)
mv "$work/tools" target/compilers
