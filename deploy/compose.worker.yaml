# Lends this host's GPUs to the server of compose.fleet.yaml. Start or stop it at any time.
name: colonnade-worker

services:
  worker:
    image: colonnade:gpu
    build: {context: .., dockerfile: docker/Dockerfile, target: gpu}
    command: [worker, --device=cuda]
    environment:
      COLONNADE_JOIN: ${COLONNADE_JOIN:?give the server's address, as HOST:7000}
      COLONNADE_WORKER_SECRET: ${COLONNADE_WORKER_SECRET:?give the server's secret}
      NCCL_DEBUG: WARN
    volumes: ["cache:/cache"]
    healthcheck: {disable: true} # The image's check is for a server.
    shm_size: 8g
    ulimits: {memlock: -1}
    init: true
    restart: unless-stopped
    cap_drop: [ALL]
    cap_add: [SYS_NICE] # Lets NCCL make NUMA calls, for its preferred kind of host memory.
    security_opt: ["no-new-privileges:true"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  cache:
