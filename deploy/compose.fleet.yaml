# A server whose GPUs are on hosts that run compose.worker.yaml. See docs/deployment.md.
name: colonnade
include: [monitoring/compose.yaml]

services:
  colonnade:
    extends: {file: compose.cpu.yaml, service: colonnade}
    command:
      - serve
      - --host=0.0.0.0
      - --data-dir=/data
      - --device=cuda
      - --shards=1
      - --worker-listen=0.0.0.0:7000
    environment:
      COLONNADE_WORKER_SECRET: ${COLONNADE_WORKER_SECRET:?choose a secret, such as the output of openssl rand -hex 32}
    ports: ["7000:7000"] # Only a worker that has the secret gets past the handshake.

volumes:
  data:
  cache:

secrets:
  api_key: {environment: COLONNADE_API_KEY}
