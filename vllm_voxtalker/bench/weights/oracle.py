"""OpenBMB's `voxcpm` package, made to start from this engine's noise."""

import importlib.util
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import soundfile
import torch
from torch import Tensor

from vllm_voxtalker.audio.waveform import Audio, Samples
from vllm_voxtalker.bench.findings import CheckError
from vllm_voxtalker.kernels import solves
from vllm_voxtalker.model import flow

MAX_TOKENS = 512


class OracleSpeech(NamedTuple):
    ids: list[int]
    latents: Samples  # [patches, values]
    samples: Samples


def require_voxcpm() -> None:
    if importlib.util.find_spec("voxcpm") is None:
        raise CheckError(
            "The comparison needs OpenBMB's package: "
            "pip install --no-deps voxcpm==2.0.3 && pip install librosa matplotlib"
        )


def variant(
    checkpoint: str | Path, folder: str | Path, edit: Callable[[dict[str, Any]], object]
) -> str:
    """Link a checkpoint into `folder`, with `edit` applied to its config."""
    for file in Path(checkpoint).resolve().iterdir():
        if file.name != "config.json":
            (Path(folder) / file.name).symlink_to(file)
    config = json.loads((Path(checkpoint) / "config.json").read_text())
    edit(config)
    (Path(folder) / "config.json").write_text(json.dumps(config))
    return str(folder)


class Oracle:
    def __init__(self, checkpoint: str | Path, dtype: str = "float32", device: str = "cpu") -> None:
        require_voxcpm()
        from voxcpm.model import VoxCPM2Model

        # Casting the loaded model instead would keep RoPE tables that were rounded to bfloat16.
        with tempfile.TemporaryDirectory() as folder, torch.device(device):
            changes = {"dtype": dtype, "max_length": MAX_TOKENS}
            variant(checkpoint, folder, lambda config: config.update(changes))
            self.model = VoxCPM2Model.from_local(folder, optimize=False, device=device)

    def say(
        self,
        text: str,
        seed: int,
        reference: Audio | None = None,
        continued: Audio | None = None,
        transcript: str = "",
        forced: Samples | None = None,
        **options: Any,
    ) -> OracleSpeech:
        """With `forced` latents, each patch is predicted from those instead of its own."""
        model = self.model
        ids: list[int] = []
        latents: list[Tensor] = []
        infer, solve = model._inference, model.feat_decoder.forward
        key = torch.tensor([flow.stream_key(seed)])
        shape = 1, model.patch_size, model.feat_dim

        def record_ids(tokens: Tensor, *args: Any, **kwargs: Any) -> Any:
            ids.extend(tokens[0].tolist())
            return infer(tokens, *args, **kwargs)

        def solve_from_our_noise(mu: Tensor, **kwargs: Any) -> Tensor:
            noise = solves.noise(key, torch.tensor([len(ids) + len(latents)]), shape[1] * shape[2])
            with mock.patch("torch.randn", return_value=noise.view(shape).mT.to(mu)):
                patch = solve(mu=mu, **kwargs)
            latents.append(patch.mT.flatten().float().cpu())
            if forced is None:
                return patch
            return torch.from_numpy(forced[len(latents) - 1]).view(shape).mT.to(patch)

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
        return OracleSpeech(ids, torch.stack(latents).numpy(), samples[0].numpy())
