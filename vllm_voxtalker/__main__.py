"""`python -m vllm_voxtalker` is the `voxtalker` command."""

import sys

from vllm_voxtalker.entrypoints.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
