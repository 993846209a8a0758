import json
import os
import subprocess
import sys

import pytest

# By compute capability: a card's SMs, and the shared memory that one program may have.
CARDS = {80: (108, 163 << 10), 86: (28, 99 << 10), 89: (58, 99 << 10), 120: (170, 99 << 10)}
REGISTERS = 1 << 16  # for one program
MOST_SPILLED_BYTES = 64  # for one thread


@pytest.mark.parametrize("capability", CARDS)
def test_every_kernel_builds_and_fits(capability):
    sms, shared_memory = CARDS[capability]
    built = subprocess.run(
        [sys.executable, "-m", "tests.kernels.build_for", str(capability), str(sms)],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert built.returncode == 0, built.stderr
    kernels = json.loads(built.stdout)
    assert {kernel["name"] for kernel in kernels} >= {
        "_assemble_kernel",
        "_conv_kernel",
        "_euler_step_kernel",
        "_depthwise_kernel",
        "_pointwise_kernel",
        "_residual_input_kernel",
        "_paged_kernel",
        "_store_kernel",
        "_unit_kernel",
        "_update_qkv_kernel",
        "_widen_kernel",
        "_scaffold_input_kernel",
        "_scale_rows_kernel",
        "_snap_kernel",
        "_swiglu_kernel",
    }
    for feature in ("ATTENDS", "BIAS", "INT8", "ADAPTS", "MASKS", *["FP8"] * (capability >= 89)):
        assert any("split_k" in k["name"] and f"{feature} 1" in k["name"] for k in kernels), feature
    limits = {"shared": shared_memory, "registers": REGISTERS, "spilled": MOST_SPILLED_BYTES}
    assert not [k for k in kernels if any(k[name] > most for name, most in limits.items())]
    # As they do if Triton loses sight of the alignment in `history.look_back`.
    assert not {kernel["name"] for kernel in kernels if kernel["is_scalar"]} & {
        "_depthwise_kernel",
        "_conv_kernel",
    }
