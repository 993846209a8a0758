"""Prints, as JSON, what CUDA's driver says of itself and of the cards given as arguments.

It runs as a script, so that the process that asks holds no CUDA context and can still fork.
NVML would need no context, but may refuse, or describe the card that a MIG slice is part of.
"""

import json
import sys
from ctypes import CDLL, byref, c_char_p, c_int, c_size_t, c_void_p, create_string_buffer
from typing import Any

INTEGRATED, MAJOR, MINOR = 18, 75, 76  # of CUdevice_attribute


def probe(ordinals: list[int], report: dict[str, Any]) -> None:
    cuda = CDLL("libcuda.so.1")

    def call(function: str, *arguments: Any) -> None:
        if status := getattr(cuda, function)(*arguments):
            cuda.cuGetErrorString(status, byref(text := c_char_p()))
            raise OSError(f"{function}: {(text.value or b'error').decode()}")

    def attribute(which: int, device: c_int) -> int:
        call("cuDeviceGetAttribute", byref(value := c_int()), which, device)
        return value.value

    call("cuDriverGetVersion", byref(version := c_int()))
    report["version"] = version.value
    call("cuInit", 0)
    for ordinal in ordinals:
        call("cuDeviceGet", byref(device := c_int()), ordinal)
        call("cuDeviceGetName", name := create_string_buffer(256), len(name), device)
        call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), device)
        call("cuCtxSetCurrent", context)
        call("cuMemGetInfo_v2", byref(free := c_size_t()), byref(total := c_size_t()))
        card = {
            "name": name.value.decode(),
            "architecture": 10 * attribute(MAJOR, device) + attribute(MINOR, device),
            "is_integrated": bool(attribute(INTEGRATED, device)),
            "free": free.value,
            "total": total.value,
        }
        report["cards"].append(card)


if __name__ == "__main__":
    report: dict[str, Any] = {"version": None, "cards": [], "error": None}
    try:
        probe(list(map(int, sys.argv[1:])), report)
    except OSError as error:
        report["error"] = str(error)
    print(json.dumps(report))
