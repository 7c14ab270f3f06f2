name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      # Each release of clippy has new lints, so `stable` would fail code that has not changed.
      RUSTUP_TOOLCHAIN: 1.95.0
    steps:
      - uses: actions/checkout@v4
        with:
          # The compatibility tests build the released commits.
          fetch-depth: 0
          persist-credentials: false
      - name: Install the tools
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq --no-install-recommends python3-venv strace
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: scripts/lint
      # Root can make the tests' namespaces, which Ubuntu denies to other users, and can act as a second user.
      - name: scripts/test
        run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" scripts/test
