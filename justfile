# Each recipe sets up what it needs. Without `just`, run scripts/dev with the same name.

[private]
default:
    @just --list --unsorted

# Build, and take a tour on a throw-away deployment
demo:
    scripts/dev demo

# Run all tests
test *arguments:
    scripts/dev test {{ arguments }}

# Install accelbus beside cargo's other programs
install:
    scripts/dev install

# Install the last commit from git, as a .deb and as a wheel, and use each
release-check:
    scripts/dev release-check

# Check formatting, lints and types
lint:
    scripts/dev lint

# Format the code
fmt:
    scripts/dev fmt

# Measure the release build
bench *names:
    scripts/dev bench {{ names }}

# Check against real files from outside the project
conformance *folder:
    scripts/dev conformance {{ folder }}
