# UNTESTED: this workflow has been linted, and has never run on GitHub. Nothing has been built on macOS.
name: Release

on:
  push:
    tags: ["v*"]
  # Builds the files, and releases nothing.
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - run: scripts/dev packages
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test -e "target/packages/accelbus-${GITHUB_REF_NAME#v}-linux-$(uname -m).tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/packages

  macos:
    strategy:
      matrix:
        target: [aarch64-apple-darwin, x86_64-apple-darwin]
    runs-on: macos-15
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install stable --profile minimal --target "$TARGET" && rustup default stable
      - run: cargo build --locked --release --package accelbus --target "$TARGET"
      - run: mkdir dist && tar -czf "dist/accelbus-macos-${TARGET%%-*}.tar.gz" LICENSE -C "target/$TARGET/release" accelbus
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  python:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: pipx run build --outdir dist python
      - uses: actions/upload-artifact@v4
        with:
          name: python
          path: dist

  release:
    if: github.event_name == 'push'
    needs: [linux, macos, python]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Check the package
        run: sudo apt-get update && sudo apt-get install --yes ./dist/accelbus_*_amd64.deb && accelbus demo
      - working-directory: dist
        run: sha256sum accelbus* > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --generate-notes --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
