# yaml-language-server: $schema=../docs/job.schema.json
#
# Three runs, two at a time, each on a card of at least 16 GB:
#     accelbus submit -f examples/job.yaml
name: sweep
gpu: 16GB
cpus: 2
memory: 4G
time_limit: 30m
retries: 1
array: 1-3%2
env:
  LEARNING_RATE: 1e-4
command: |
  echo "seed $ACCELBUS_ARRAY_INDEX, rate $LEARNING_RATE, card $CUDA_VISIBLE_DEVICES"
