"""Runs a workflow with Snakemake's Slurm executor. One of its rules fails."""

import subprocess
from pathlib import Path

Path("Snakefile").write_text("""
rule all:
    input: "sum", "never"
rule part:
    output: "part-{n}"
    threads: 2
    resources: mem_mb=1000, runtime=5, gpu=1
    shell: "echo {wildcards.n} $ACCELBUS_GPU_COUNT > {output}"
rule sum:
    input: expand("part-{n}", n=[1, 2])
    output: "sum"
    shell: "cat {input} > {output}"
rule broken:
    output: "never"
    shell: "exit 7"
""")
options = "--executor slurm --jobs 4 --keep-going --slurm-init-seconds-before-status-checks 2"
ran = subprocess.run(["snakemake", *options.split()], capture_output=True, text=True, check=False)
assert ran.returncode == 1, ran.stderr
assert "Error in rule broken" in ran.stderr and "FAILED" in ran.stderr, ran.stderr
assert Path("sum").read_text() == "1 1\n2 1\n", ran.stderr
print("checked")
