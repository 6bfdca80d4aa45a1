name: sweep
command: [python, train.py, --lr, 1e-4]
gpu: A100:2
memory: 16G
time_limit: 2h30m
array: 1-8%2
env: {SEED: &seed 007, OTHER: *seed}
label: [room=b12]
stdout_file: run-%j.log
