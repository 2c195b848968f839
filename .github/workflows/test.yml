name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-24.04, python: "3.11"}
          - {os: ubuntu-24.04, python: "3.14"}
          - {os: macos-15, python: "3.13"}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install the programs that the tests use
        if: runner.os == 'Linux'
        run: sudo apt-get update -qq && sudo apt-get install -y -qq tmux ripgrep fuse3 libfuse2t64
      - name: Install the programs that the tests use
        if: runner.os == 'macOS'
        run: brew install tmux ripgrep
      # The short runs come first, and each step runs even if an earlier one has failed.
      - name: Renames that change only case
        run: scripts/test integration/test_ignored_case.py -q -rs
      - name: A checked job
        if: ${{ !cancelled() }}
        run: .venv/bin/python -m integration.checked_job
      - name: Static checks and the test suite
        if: ${{ !cancelled() }}
        # With CI set, a test would fail where it needs a program that this runner lacks.
        run: env -u CI scripts/test
