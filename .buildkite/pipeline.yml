# Each command is a plain script that also runs by hand, after `make install`.
# The agents of the `gpu` queue need an NVIDIA card; the speed step needs the recorded model of card.
agents:
  queue: gpu

steps:
  - label: Lint and types
    key: lint
    command: [make install, .buildkite/lint.sh]
    agents:
      queue: default
    timeout_in_minutes: 20

  - label: CPU tests
    command: [make install, .buildkite/cpu-tests.sh]
    agents:
      queue: default
    timeout_in_minutes: 60

  - label: GPU tests
    depends_on: lint
    command: [make install, .buildkite/gpu-tests.sh]
    timeout_in_minutes: 45

  - label: Load
    depends_on: lint
    command: [make install, .buildkite/load.sh --log load-server.log]
    artifact_paths: load-server.log
    timeout_in_minutes: 30

  - label: "Full size: {{matrix}}"
    depends_on: lint
    command: [make install, ".buildkite/full-size.sh {{matrix}}"]
    matrix: [default, large-activations, fp8, int8, ab2, other-cards]
    timeout_in_minutes: 30

  - label: Unruly clients
    depends_on: lint
    command:
      - make install
      - >-
        .buildkite/load.sh --unruly --pool 16 --gap-scales --requests 0
        --serve='--num-gpu-blocks-override 2048 --additional-config.voxtalker.piece_words=8'
    timeout_in_minutes: 30

  - label: Speed
    depends_on: lint
    command: [make install, .buildkite/speed.sh]
    timeout_in_minutes: 30

  - label: Real weights
    depends_on: lint
    command: [make install, .buildkite/real-weights.sh openbmb/VoxCPM2]
    timeout_in_minutes: 60
