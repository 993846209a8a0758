"""Lists what users can rely on, a fact a line. To record a release, run this as a module."""

import argparse
import dataclasses
import inspect
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
from fastapi import FastAPI
from prometheus_client import REGISTRY

import vllm_voxtalker
from vllm_voxtalker.client import outcome
from vllm_voxtalker.entrypoints.cli import parser
from vllm_voxtalker.entrypoints.server.plugin import ROUTES
from vllm_voxtalker.serving.metrics import series
from vllm_voxtalker.settings import Settings

ROOT = Path(vllm_voxtalker.__file__).parents[1]


def python():
    for name in vllm_voxtalker.__all__:
        yield f"python {name}"
        thing = getattr(vllm_voxtalker, name)
        if inspect.isfunction(thing) or dataclasses.is_dataclass(thing):
            for index, each in enumerate(inspect.signature(thing).parameters.values()):
                place = "by name" if each.kind is each.KEYWORD_ONLY else f"at {index}"
                default = "required" if each.default is each.empty else f"= {each.default!r}"
                yield f"python {name}({each.name}) {place} {default}"
    yield from (f"extra_args {key}" for key in vllm_voxtalker.make_params().extra_args)
    clip = np.sin(np.arange(16_000) / 9), 16_000
    prompt = vllm_voxtalker.make_prompt("Red.", ref_audio=clip, ref_text="Six.", clone_mode="both")
    yield from (f"mm_processor_kwargs {key}" for key in prompt["mm_processor_kwargs"])


def commands():
    def arguments_of(command):
        for action in command._actions:
            if isinstance(action, argparse._SubParsersAction):
                for below in action.choices.values():
                    yield from arguments_of(below)
                continue
            for name in {*(action.option_strings or [action.dest])} - {"-h", "--help"}:
                need = "required" if action.required else "optional"
                count = 1 if action.nargs is None else action.nargs
                yield f"{command.prog} {name} {need}, takes {count}"
                yield from (f"{command.prog} {name} {choice}" for choice in action.choices or ())

    with mock.patch.object(
        parser.Parser, "parse_args", autospec=True, side_effect=parser.Parser.parse_args
    ) as parse_args:
        parser.parse(["voices", "list"])
    yield from arguments_of(parse_args.call_args.args[0])
    yield from (f"exit {status.name} {status.value}" for status in outcome.Status)


def configuration():
    for key, field in Settings.model_fields.items():
        yield f"setting {key}" + ("" if field.default_factory else f" = {field.default!r}")
    yield from (f"stage_configs/{file.name}" for file in (ROOT / "stage_configs").iterdir())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for group, entries in (project["entry-points"] | {"scripts": project["scripts"]}).items():
        yield from (f"entry point {group} {name}" for name in entries)


def wire():
    """Headers, events and the socket's messages are held by the tests that read them."""
    for route in ROUTES:
        for method in getattr(route, "methods", ["SOCKET"]):
            yield f"{method} {route.path_format}"
    document = FastAPI(routes=ROUTES).openapi()

    def fields_of(schema):
        if "$ref" in schema:
            schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        for part in filter(None, [*schema.get("anyOf", ()), schema.get("items")]):
            yield from fields_of(part)
        yield from (f"={value}" for value in schema.get("enum", ()))
        for name, part in schema.get("properties", {}).items():
            yield from (f".{name}{rest}" for rest in ("", *fields_of(part)))

    for path, operations in document["paths"].items():
        for body in operations.get("post", {}).get("requestBody", {}).get("content", {}).values():
            yield from (f"POST {path} {field}" for field in fields_of(body["schema"]))
    series()
    ours = (family for family in REGISTRY.collect() if family.name.startswith("voxtalker_"))
    yield from (f"metric {family.name} {family.type}" for family in ours)


def surface():
    return {*python(), *commands(), *configuration(), *wire()}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
