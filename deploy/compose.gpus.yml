# Hands this machine's NVIDIA cards to the agent. It needs the NVIDIA Container Toolkit.
#
#   docker compose -f docker-compose.yml -f deploy/compose.gpus.yml up -d

services:
  agent:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              # `utility` brings nvidia-smi, with which the agent finds the cards.
              capabilities: [gpu, compute, utility]
