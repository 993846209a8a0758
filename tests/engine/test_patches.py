"""Holds engine/patches.py to our code, and to the installed vLLM."""

import ast
import pkgutil
from pathlib import Path

import pytest

from vllm_voxtalker.engine import patches

LIST = Path(patches.__file__)
SOURCES = [file.read_text() for file in LIST.parent.rglob("*.py") if file != LIST]
THEIRS = ("vllm", "uvicorn", "starlette", "fastapi")
# What our code calls the objects of theirs that it is handed.
OBJECTS = {"app", "route", "runner", "core", "graphs"}
NO_PATCHES = ("app.state.", "app.openapi_schema")


def patched_in(source):
    """What is assigned to on their modules, classes and objects, or is given a function of ours."""
    nodes = list(ast.walk(ast.parse(source)))
    theirs = OBJECTS | {
        (name.asname or name.name).partition(".")[0]
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in node.names
        if (getattr(node, "module", None) or name.name).partition(".")[0] in THEIRS
    }
    functions = {n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)}
    for node in (node for node in nodes if isinstance(node, ast.Assign)):
        gives_function = isinstance(node.value, ast.Lambda) or ast.unparse(node.value) in functions
        for target in getattr(node.targets[0], "elts", node.targets):
            text = ast.unparse(target).partition("[")[0]
            root = text.partition(".")[0]
            is_part = isinstance(target, ast.Attribute | ast.Subscript)
            is_method = gives_function and isinstance(target, ast.Attribute) and root != "self"
            if is_part and (root in theirs or is_method) and not text.startswith(NO_PATCHES):
                yield text


def test_the_search_finds_each_kind_of_patch():
    source = """
import uvicorn.config
from vllm.a import B as C
def ours(self, thing):
    uvicorn.config.TABLE["key"] = C.method = 1
    thing.method = ours
    runner.a, runner.b = 1, 2
    self.own = thing.size = 1
"""
    found = {"uvicorn.config.TABLE", "C.method", "thing.method", "runner.a", "runner.b"}
    assert set(patched_in(source)) == found


def test_every_patch_is_listed():
    found = {text for source in SOURCES for text in patched_in(source)}
    assert found - {patch.code for patch in patches.PATCHES} == set()


@pytest.mark.parametrize("patch", patches.PATCHES, ids=lambda patch: patch.code)
def test_each_entry_is_in_our_code_and_its_target_exists(patch, llm):
    """With `llm`, the CPU worker has been imported before the modules that it patches."""
    assert any(patch.code in source for source in SOURCES)
    pkgutil.resolve_name(patch.target)
