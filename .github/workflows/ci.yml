name: CI

on:
  workflow_dispatch:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  # The linters, the sanitizers and every test, beside the original clients.
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for two copies of torch with CUDA
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: .ci/run

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pipx run cibuildwheel --output-dir dist
      - run: pipx run cibuildwheel light --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl

      - name: Install the wheel
        run: |
          rm -r deepspeech_pt # so that the tests cannot import the checkout
          python -m venv "$RUNNER_TEMP/venv"
          scripts=$RUNNER_TEMP/venv/${{ runner.os == 'Windows' && 'Scripts' || 'bin' }}
          echo "$scripts" >>"$GITHUB_PATH"
          wheel=$(echo dist/deepspeech_pt-*-cp313-*.whl)
          "$scripts/python" -m pip install "${wheel}[dev]"
          "$scripts/python" -m pip install --no-deps pyctcdecode
      - if: matrix.os == 'ubuntu-latest'
        run: bin/install-peers.sh .peers
      - name: Test the wheel
        run: python -m pytest --numprocesses auto --dist loadfile
        env:
          CI: "false" # tests that need Linux or the original clients may skip here
          PYTHONUTF8: "1"

  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
