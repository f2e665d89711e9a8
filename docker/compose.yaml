# OED_USER=$(id -u):$(id -g) docker compose -f docker/compose.yaml run --rm cpu
name: oedtoolkit

x-job: &job
  # The caller's own ids, so that results in the checkout belong to them.
  user: ${OED_USER:-1000:1000}
  environment: {HOME: /tmp}
  volumes: ["..:/data"]
  # MPI ranks talk through shared memory, of which Docker gives only 64 MB.
  shm_size: 2gb
  init: true

services:
  cpu:
    <<: *job
    image: oedtoolkit
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: mpirun -n 2 oed design subsurface --budget 8 --out results/container

  gpu:
    <<: *job
    profiles: [gpu]
    image: oedtoolkit-gpu
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: {ENVIRONMENT: environment-gpu.yml}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
    command: oed train results/pairs.h5 --out results/surrogate.safetensors --device cuda
