"""The makers' `voxcpm` package, made to start from this engine's noise."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import soundfile
import torch
from voxcpm.model import VoxCPM2Model

from vllm_voxtalker.model import flow


class Take(NamedTuple):
    ids: list[int]
    latents: np.ndarray  # [patches, values]
    samples: np.ndarray


def variant(checkpoint, folder, edit):
    """Link a checkpoint into `folder`, with `edit` applied to its config."""
    for file in Path(checkpoint).iterdir():
        if file.name != "config.json":
            (Path(folder) / file.name).symlink_to(file)
    config = json.loads((Path(checkpoint) / "config.json").read_text())
    edit(config)
    (Path(folder) / "config.json").write_text(json.dumps(config))
    return str(folder)


class Oracle:
    def __init__(self, checkpoint, dtype="float32", device="cpu"):
        # Casting the loaded model instead would keep RoPE tables that were rounded to bfloat16.
        with tempfile.TemporaryDirectory() as folder, torch.device(device):
            variant(checkpoint, folder, lambda config: config.update(dtype=dtype, max_length=512))
            self.model = VoxCPM2Model.from_local(folder, optimize=False, device=device)

    def say(
        self, text, seed, reference=None, continued=None, transcript="", forced=None, **options
    ):
        """With `forced` latents, each patch is predicted from those instead of its own."""
        model, ids, latents = self.model, [], []
        infer, solve = model._inference, model.feat_decoder.forward
        key = torch.tensor([flow.stream_key(seed)])

        def record_ids(tokens, *args, **kwargs):
            ids.extend(tokens[0].tolist())
            return infer(tokens, *args, **kwargs)

        def solve_from_our_noise(mu, **kwargs):
            noise = flow.noise(key, torch.tensor([len(ids) + len(latents)]), 256)
            with mock.patch("torch.randn", return_value=noise.view(1, 4, 64).mT.to(mu)):
                patch = solve(mu=mu, **kwargs)
            latents.append(patch.mT.flatten().float().cpu())
            if forced is None:
                return patch
            return torch.from_numpy(forced[len(latents) - 1]).view(1, 4, 64).mT.to(patch)

        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.object(model, "_inference", record_ids),
            mock.patch.object(model.feat_decoder, "forward", solve_from_our_noise),
        ):
            for role, clip in (("reference", reference), ("prompt", continued)):
                if clip is not None:
                    path = options[f"{role}_wav_path"] = f"{folder}/{role}.wav"
                    soundfile.write(path, clip.samples, clip.sample_rate, "FLOAT")
            if forced is not None:
                options["max_len"] = len(forced)
            samples = model.generate(text, prompt_text=transcript, **options)
        return Take(ids, torch.stack(latents).numpy(), samples[0].numpy())
