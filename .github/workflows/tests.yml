name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
        python: ["3.10", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - name: Install bubblewrap, and let it make user namespaces
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes bubblewrap
          # The tests also make namespaces of their own, which a profile for bubblewrap cannot allow.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: tests/run

  undo-on-macos:
    name: Undo and review work on APFS, with FSEvents
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: tests/run tests/undo/shadow tests/undo/test_any_sequence.py tests/doctor/test_full.py

  apparmor:
    name: The profile that doctor recommends lets the sandbox start
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: |
          sudo apt-get update
          sudo apt-get install --yes bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=1
          python -m pip install .
      - run: |
          if pinfold doctor >"$RUNNER_TEMP/report"; then exit 1; fi
          grep -E '^ *sudo ' "$RUNNER_TEMP/report" | sed 's/apt-get install/& --yes/' >"$RUNNER_TEMP/fix"
          sh -ex "$RUNNER_TEMP/fix"
          pinfold doctor

  types:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install '.[lint]'
      - run: mypy --platform linux
      - run: mypy --platform darwin --exclude confine/linux/ --follow-imports silent
