"""VLLM_PLUGINS, which vLLM reads as it is imported. So this module imports nothing of vLLM's."""

import os
from importlib.metadata import distributions

from vllm_voxtalker.errors import StartError

NAME = "voxtalker"
ENDPOINT_GROUP = "vllm.endpoint_plugins"
# vLLM's own. It is always loaded, but takes its name in the variable as leave to download LoRAs.
HUB_RESOLVER = "lora_hf_hub_resolver"


def allow_plugin() -> None:
    """Name this plugin in VLLM_PLUGINS, beside exactly those that vLLM would have loaded."""
    if (given := os.environ.get("VLLM_PLUGINS")) is not None:
        names = given.split(",")
    else:  # vLLM then loads every plugin but those that add routes
        entries = [
            entry
            for package in distributions()
            for entry in package.entry_points
            if entry.group.startswith("vllm.") and entry.name not in (NAME, HUB_RESOLVER)
        ]
        names = sorted(entry.name for entry in entries if entry.group != ENDPOINT_GROUP)
        if both := [e.name for e in entries if e.group == ENDPOINT_GROUP and e.name in names]:
            raise StartError(
                f"vLLM can't load the plugin {both[0]} beside this one without also serving its "
                f"routes. Set VLLM_PLUGINS to the plugins that you want: {both[0]}, or none."
            )
    os.environ["VLLM_PLUGINS"] = ",".join(dict.fromkeys(filter(None, [*names, NAME])))
