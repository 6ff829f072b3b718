# Colonnade on one machine, using all its GPUs; for several, see compose.fleet.yaml.
# The workers stay in the server's container: NCCL's ranks on one machine must share a host name,
# /dev/shm and a network namespace, and see one another's GPUs.
name: colonnade
include: [monitoring/compose.yaml]

services:
  colonnade:
    extends: {file: compose.cpu.yaml, service: colonnade}
    image: colonnade:gpu
    build: {target: gpu}
    command: [serve, --device=cuda, --host=0.0.0.0, --data-dir=/data]
    environment:
      NCCL_DEBUG: WARN
    shm_size: 8g
    ulimits: {memlock: -1}
    cap_add: [SYS_NICE] # Lets NCCL make NUMA calls, for its preferred kind of host memory.
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  data:
  cache:

secrets:
  api_key: {environment: COLONNADE_API_KEY}
