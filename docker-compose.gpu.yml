# Adds one worker per NVIDIA GPU:
#     docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  gpu-worker:
    extends:
      file: docker-compose.yml
      service: worker
    build:
      context: .
      args:
        TORCH_INDEX_URL: ""
    command: [marginscope, worker, --device, cuda]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
