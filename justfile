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

# Run the tests of tests/ on PostgreSQL
test-postgres *filters:
    scripts/dev test-postgres {{ filters }}

# Test docker-compose.yml, on images built from this system's packages
compose:
    scripts/dev compose

# Install accelbus beside cargo's other programs
install:
    scripts/dev install

# Build the wheel, the tarball and the .deb
packages:
    scripts/dev packages

# Install each of those outside the checkout, and run jobs with it
release-check:
    scripts/dev release-check

# Build the manual's lab from the packages, on eight pretend machines
lab:
    scripts/dev lab

# Join a host under real systemd, in qemu
systemd *packages:
    scripts/dev systemd {{ packages }}

# Check formatting, lints and types
lint:
    scripts/dev lint

# Format the code
fmt:
    scripts/dev fmt

# Measure the release build
bench *names:
    scripts/dev bench {{ names }}

# Run the simulation on 100,000 seeds, or on those given
soak *seeds:
    scripts/dev soak {{ seeds }}

# Take each of ten safety checks out in turn, and see that the simulation notices
sabotage:
    scripts/dev sabotage

# Run 10,000 jobs under hundreds of real faults
ordeal:
    scripts/dev ordeal

# Fuzz each parser
fuzz *arguments:
    scripts/dev fuzz {{ arguments }}

# Run the contract tests on a current nats-server, or on the deployment of an admin's credential
contract *creds:
    scripts/dev contract {{ creds }}

# Write docs/contract anew from the protocol crate
regenerate:
    scripts/dev regenerate

# Preempt a real PyTorch job across three hosts, and compare its weights
training:
    scripts/dev training

# Run a cell of a real JupyterLab, in a browser on a pretend laptop
notebook:
    scripts/dev notebook

# Check against real files from outside the project
conformance *folder:
    scripts/dev conformance {{ folder }}
