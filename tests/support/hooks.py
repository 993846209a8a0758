"""Finds the methods that we write for vLLM to call, and notes which of them it does call."""

import ast
import functools
import importlib
import inspect
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import vllm_voxtalker
from tests.support.device import HAS_GPU

PACKAGE = Path(vllm_voxtalker.__file__).parent
# vLLM takes these by their methods alone. The others extend one of its classes.
DUCK_TYPED = {"SpeechSampler"}

called_by_vllm = set()


def _package_of(name):
    return name.partition(".")[0]


def _classes():
    for file in sorted((PACKAGE / "engine").rglob("[!_]*.py")):
        # Only other models use the CPU's attention.
        if file.parent.name == "cpu" and (HAS_GPU or file.stem == "attention"):
            continue
        name = ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts)
        for _, cls in inspect.getmembers(importlib.import_module(name), inspect.isclass):
            extends_vllm = any(_package_of(base.__module__) == "vllm" for base in cls.__mro__)
            if cls.__module__ == name and (extends_vllm or cls.__name__ in DUCK_TYPED):
                yield cls


def _names_that_we_use():
    return {
        node.attr
        for file in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "super()"
    }


def _is_inherited(cls, name):
    bases = (base for base in cls.__mro__ if _package_of(base.__module__) != "vllm_voxtalker")
    return any(name in vars(base) for base in bases)


@functools.cache
def hooks():
    """Each override, and each method that we never call, as an override is once vLLM renames it."""
    used = _names_that_we_use()
    return {
        f"{cls.__name__}.{name}": (cls, name)
        for cls in _classes()
        for name, method in vars(cls).items()
        if inspect.isfunction(getattr(method, "__func__", method))
        and not name.startswith("__")
        and (name not in used or _is_inherited(cls, name))
    }


def _noting(hook, function):
    @functools.wraps(function)
    def noted(*args, **kwargs):
        frame = sys._getframe(1)
        while frame and hook not in called_by_vllm:  # past the frames of PyTorch and the like
            package = _package_of(frame.f_globals.get("__name__", ""))
            if package == "vllm":
                called_by_vllm.add(hook)
            frame = None if package in ("vllm_voxtalker", "tests") else frame.f_back
        return function(*args, **kwargs)

    return noted


@contextmanager
def noting_calls():
    with ExitStack() as stack:
        for hook, (cls, name) in hooks().items():
            method = vars(cls)[name]
            noted = _noting(hook, getattr(method, "__func__", method))
            noted = noted if inspect.isfunction(method) else type(method)(noted)
            stack.enter_context(mock.patch.object(cls, name, noted))
        yield
