"""vLLM's CUDA platform in a process of its own, over a driver that only describes a card.

The configuration is then built as on a GPU, from vLLM's own defaults. No engine starts.
"""

import multiprocessing
import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ProcessPoolExecutor
from types import ModuleType, SimpleNamespace
from unittest import mock

GIB = 1 << 30
DRIVER = """
#include <stdlib.h>
#include <string.h>
static long get(const char *name) { return atol(getenv(name)); }
int cuDriverGetVersion(int *version) { *version = get("CUDA"); return 0; }
int cuInit(unsigned flags) { return get("STATUS"); }
int cuGetErrorString(int status, const char **text) { *text = "no good"; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Test Card"); return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return device; }  // only 0 works
int cuCtxSetCurrent(void *context) { return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) {
  *free = get("FREE"), *total = get("TOTAL");
  return 0;
}
int cuDeviceGetAttribute(int *value, int which, int device) {
  long both = get("ARCHITECTURE");
  *value = which == 75 ? both / 10 : which == 76 ? both % 10 : which == 18 && get("IS_INTEGRATED");
  return 0;
}
"""


class GpuHost(ProcessPoolExecutor):
    def __init__(self, model):
        build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", model / "libcuda.so.1"]
        subprocess.run(build, input=DRIVER, text=True, check=True)
        super().__init__(1, multiprocessing.get_context("spawn"), _become_a_gpu_host)
        self._model = str(model)

    def configure(self, host, **options):
        """`host` has a card's architecture and its GiB in total, and anything unusual."""
        return self.submit(_configure, self._model, host, options).result()


def _become_a_gpu_host():
    for name in ("TRITON_INTERPRET", "CUDA_VISIBLE_DEVICES"):
        os.environ.pop(name, None)
    for name in ("_C_stable_libtorch", *(f"vllm_flash_attn._vllm_fa{n}_C" for n in (2, 3))):
        sys.modules[f"vllm.{name}"] = ModuleType(name)  # they link to the real driver
    import torch

    for kind in ("fp8", "block_fp8", "fp4"):  # asked of those libraries as vLLM is imported
        setattr(torch.ops._C, f"cutlass_scaled_mm_supports_{kind}", lambda capability: False)
    from vllm import platforms
    from vllm.platforms.cuda import NonNvmlCudaPlatform
    from vllm.platforms.interface import DeviceCapability

    class Described(NonNvmlCudaPlatform):
        device_count = staticmethod(lambda: 2)
        get_device_name = staticmethod(lambda device_id=0: "Test Card")
        get_device_total_memory = staticmethod(lambda device_id=0: int(os.environ["TOTAL"]))

        @staticmethod
        def get_device_capability(device_id=0):
            return DeviceCapability(*divmod(int(os.environ["ARCHITECTURE"]), 10))

    platforms._current_platform = Described()


def _configure(model, host, options):
    from vllm import EngineArgs
    from vllm.usage.usage_lib import UsageContext

    from tests.support.tiny import TINY

    host = {"cuda": 13000, "status": 0, "is_integrated": 0, "free": host["total"] - 1} | host
    host |= {name: int(host[name] * GIB) for name in ("free", "total")}
    variables = host.pop("env", {}) | {"LD_LIBRARY_PATH": model}
    headers = host.pop("headers", sysconfig.get_path("include"))
    with (
        mock.patch.dict(os.environ, variables | {k.upper(): str(v) for k, v in host.items()}),
        mock.patch("sysconfig.get_path", return_value=headers),
        mock.patch("psutil.virtual_memory", return_value=mock.Mock(available=20 * GIB)),
    ):
        arguments = EngineArgs(model, tokenizer=TINY, **options)
        try:
            config = arguments.create_engine_config(UsageContext.OPENAI_API_SERVER, headless=True)
        except (SystemExit, ValueError) as refusal:  # Pydantic's can't be pickled
            raise ValueError(str(refusal)) from None
        env = dict(os.environ)
    return SimpleNamespace(
        env=env,
        backend=getattr(config.attention_config.backend, "name", None),
        flash_attention=config.attention_config.flash_attn_version,
        graphs=config.compilation_config.cudagraph_mode.name,
        compilation=config.compilation_config.mode.name,
        worker=config.parallel_config.worker_cls.rpartition(".")[2],
        slots=config.scheduler_config.max_num_seqs,
        cache=config.cache_config.kv_cache_memory_bytes,
        utilization=config.cache_config.gpu_memory_utilization,
    )
