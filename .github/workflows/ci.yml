name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: ~/.cache/daphne-ci
          key: test-${{ hashFiles('Cargo.lock') }}
          restore-keys: test-
      # The tests of a full disk mount a small one in a namespace of their own.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  perf:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: ~/.cache/daphne-perf
          key: perf-${{ hashFiles('Cargo.lock') }}
          restore-keys: perf-
      # After a forced push, the commit from before it is gone.
      - run: |
          git cat-file -e "$BASE^{commit}" || BASE=HEAD~1
          .ci/perf "$BASE"
        env:
          BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
      - if: always() && hashFiles('target/perf/perf.md') != ''
        run: cat target/perf/perf.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: perf
          path: target/perf
