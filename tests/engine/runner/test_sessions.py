"""vLLM's streaming input: one live request that is given new text twice."""

import asyncio
from unittest import mock

import numpy as np
import pytest
import torch
from vllm import AsyncEngineArgs
from vllm.engine.protocol import StreamingInput
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.async_llm import AsyncLLM

from tests.support import tiny
from tests.support.device import relative_error
from vllm_voxtalker import audio_of, make_params
from vllm_voxtalker.engine.shared.channel import read_latents
from vllm_voxtalker.kernels import solves
from vllm_voxtalker.model import flow

pytestmark = pytest.mark.slow

# The first turn is longer than a cache block, and ends by the stop head with a step in flight.
TURNS = [("a, b, c, d, e, f, g, h, i, red blue", None), ("tiger lion", 3), ("ocean", 5)]


class InputWatcher:
    """A worker extension that notes the lowest id that reaches the model."""

    def watch_inputs(self):
        self.lowest_id = 0

        def note(model, args, inputs):
            self.lowest_id = min(self.lowest_id, int(inputs["input_ids"].min()))

        self.model_runner.model.register_forward_pre_hook(note, with_kwargs=True)

    def lowest_input(self):
        return self.lowest_id


def params_of(seed, cap=None):
    params = make_params(seed=seed, max_new_tokens=cap)
    params.output_kind = RequestOutputKind.DELTA
    return params


async def converse(engine, seed, waits):
    """Each turn's ids, latents and samples. With `waits`, a turn is sent when the last is heard."""
    rendered = engine.renderer.render_cmpl([{"prompt": text} for text, _ in TURNS])
    ids = [list(each["prompt_token_ids"]) for each in rendered]
    heard = asyncio.Semaphore(0)

    async def inputs():
        for prompt, (_, cap) in zip(rendered, TURNS, strict=True):
            yield StreamingInput(prompt, params_of(seed, cap))
            if waits:
                await heard.acquire()

    chunks = []
    async for output in engine.generate(inputs(), params_of(seed), f"session-{seed}"):
        for completion in output.outputs:
            if completion.token_ids:
                chunks.append(completion)
                if completion.finish_reason:
                    heard.release()
    latents = np.concatenate([read_latents(chunk) for chunk in chunks])
    return ids, latents, np.concatenate([audio_of(chunk).samples for chunk in chunks])


async def crowd():
    engine = AsyncLLM.from_engine_args(
        AsyncEngineArgs(
            tiny.TINY,
            dtype="float32",
            max_num_seqs=8,
            block_size=16,
            enforce_eager=True,
            kv_cache_memory_bytes=2**26,
            gpu_memory_utilization=0.05,
            worker_extension_cls="tests.engine.runner.test_sessions.InputWatcher",
        )
    )

    async def bystander(text):
        (prompt,) = engine.renderer.render_cmpl([{"prompt": text}])
        outputs = [out async for out in engine.generate(prompt, params_of(9), text)]
        return tiny.hear(np.concatenate([audio_of(out).samples for out in outputs])).text

    try:
        assert engine.vllm_config.scheduler_config.async_scheduling
        await engine.collective_rpc("watch_inputs")
        *sessions, said = await asyncio.gather(
            *(converse(engine, seed, waits=seed % 2) for seed in range(4)),
            bystander("apple island lemon coffee"),
        )
        await asyncio.sleep(0.5)
        probes = [
            await engine.collective_rpc(name) for name in ("lowest_input", "count_live_requests")
        ]
        return sessions, said, probes
    finally:
        engine.shutdown()


@torch.inference_mode()
def reference_session(model, turn_ids, seed):
    """The reference's arithmetic on vLLM's layout, in which a turn's last patch is dropped."""
    ids, patches, is_audio, latents, samples = [], [], [], [], []
    for new_ids, (_, cap) in zip(turn_ids, TURNS, strict=True):
        ids += new_ids
        patches += [torch.zeros(4, 64)] * len(new_ids)
        is_audio += [0] * len(new_ids)
        keys, mask = torch.tensor([flow.stream_key(seed)] * 40), torch.tensor([is_audio])
        noise = solves.noise(keys, len(ids) + torch.arange(40), 256).view(-1, 1, 4, 64).mT
        inputs = torch.tensor([ids]), 1 - mask, torch.stack(patches)[None], mask
        with mock.patch("torch.randn", side_effect=list(noise)):
            frames, made = model.inference(*inputs, max_len=cap or 40)
        latents.append(made.flatten(1))
        samples.append(model.audio_vae.decode(frames).flatten())
        ids += [0] * (len(made) - 1)
        patches += list(made[:-1])
        is_audio += [1] * (len(made) - 1)
    return torch.cat(latents), torch.cat(samples)


@pytest.mark.timeout(600)
def test_two_updates_to_live_requests_that_share_a_prefix(oracle):
    sessions, said, (lowest_ids, live_requests) = asyncio.run(crowd())
    assert (lowest_ids, live_requests) == ([0], [0])
    assert said == "apple island lemon coffee"
    for seed, (ids, latents, samples) in enumerate(sessions):
        assert len(ids[0]) > 16
        wanted_latents, wanted_samples = reference_session(oracle.model, ids, seed)
        assert relative_error(latents, wanted_latents) < 1e-3
        assert relative_error(samples, wanted_samples) < 1e-3
