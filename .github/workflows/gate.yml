# Holds a pull request's speed, memory and answers to those of its base; see docs/compare.md.
# It builds twice, so it runs only on pull requests with the label `benchmark`.
name: gate

on:
  pull_request:
    types: [labeled, synchronize]

permissions:
  contents: read

jobs:
  gate:
    if: contains(github.event.pull_request.labels.*.name, 'benchmark')
    # A quiet machine of your own proves more in the same time.
    runs-on: ubuntu-latest
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
      - uses: actions/checkout@v4
        with:
          path: change

      # One target folder builds the dependencies once. Cargo goes by dates, so the second checkout is touched.
      - name: Build both
        env:
          CARGO_TARGET_DIR: ${{ github.workspace }}/target
        run: |
          for side in base change; do
            (cd "$side" && cargo build --release --locked --workspace)
            mkdir "$side-bin"
            find target/release -maxdepth 1 -type f -executable -exec cp {} "$side-bin" \;
            [ "$side" = change ] || find change -type f -exec touch {} +
          done

      - name: Gate
        run: |
          status=0
          change-bin/burnmark gate base-bin change-bin --set implementation=tuned \
            --budget 40m --out records --format markdown >>"$GITHUB_STEP_SUMMARY" || status=$?
          [ "$status" -ne 125 ] || echo "::error::Not proved either way; the summary says what is open."
          exit "$status"

      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: records
          path: records
