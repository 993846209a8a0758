import json
import os
import subprocess
import sys

import pytest

SHARED_MEMORY = 99 * 1024  # of the consumer and inference cards of these generations


@pytest.mark.parametrize("capability", [86, 89, 120], ids=["Ampere", "Ada", "Blackwell"])
def test_every_kernel_builds_and_fits(capability):
    built = subprocess.run(
        [sys.executable, "-m", "tests.kernels.build_for", str(capability)],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert built.returncode == 0, built.stderr
    kernels = json.loads(built.stdout)
    assert {name for name, *_ in kernels} >= {
        "_assemble_kernel",
        "_attend_kernel",
        "_conv_kernel",
        "_euler_step_kernel",
        "_depthwise_kernel",
        "_pointwise_kernel",
        "_residual_input_kernel",
        "_rotate_kernel",
        "_scaffold_input_kernel",
        "_scale_rows_kernel",
        "_snap_kernel",
        "_swiglu_kernel",
    }
    assert max(shared for _, shared, _ in kernels) <= SHARED_MEMORY
    # As they do if Triton loses sight of the alignment in `history.look_back`.
    assert not {name for name, _, is_scalar in kernels if is_scalar} & {
        "_depthwise_kernel",
        "_conv_kernel",
    }
