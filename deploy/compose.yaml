# One server on one GPU. Write the tenants file first: see docs/containers.md.
name: voxtalker

services:
  speech:
    image: vllm-voxtalker:0.2.0
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command:
      - openbmb/VoxCPM2
      - --shutdown-timeout=120
      - --disable-uvicorn-access-log
      - '--additional-config={"voxtalker": {"tenants_file": "/etc/voxtalker/tenants.yaml"}}'
    # The drain, and then the exit.
    stop_grace_period: 135s
    restart: unless-stopped
    init: true
    ports:
      - 127.0.0.1:8000:8000
    shm_size: 2gb
    volumes:
      - voices:/data
      - weights:/weights
      - kernels:/cache
      # The folder, because an editor replaces the file and a mount of that would keep the old one.
      # It holds live keys, so it lies outside the repository.
      - ${VOXTALKER_TENANTS:-~/.config/voxtalker/tenants}:/etc/voxtalker:ro
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  voices:
  weights:
  kernels:
