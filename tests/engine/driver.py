"""Steps the engine by hand, so that a test decides what happens between any two steps."""

from collections import defaultdict

import numpy as np
from vllm.sampling_params import RequestOutputKind

from tests.support.device import relative_error
from vllm_voxtalker import audio_of
from vllm_voxtalker.engine.shared.channel import read_latents


class Driver:
    def __init__(self, llm):
        self.engine = llm.llm_engine
        self.chunks = defaultdict(list)  # by request id and index among its `n`
        self.finished = set()

    def add(self, request_id, prompt, params, priority=0):
        """The id may be that of a request that has ended."""
        self.finished.discard(request_id)
        for key in [key for key in self.chunks if key[0] == request_id]:
            del self.chunks[key]
        params = params.clone()
        params.output_kind = RequestOutputKind.DELTA
        (rendered,) = self.engine.renderer.render_cmpl([prompt])
        self.engine.add_request(request_id, rendered, params, priority=priority)

    def step(self, count=1):
        for _ in range(count):
            for output in self.engine.step():
                for completion in output.outputs:
                    self.chunks[output.request_id, completion.index].append(completion)
                if output.finished:
                    self.finished.add(output.request_id)

    def drain(self):
        while self.engine.has_unfinished_requests():
            self.step()
        self.step(3)  # the worker hears of the last endings a step or two later

    def take(self, request_id, index=0):
        """Its latents and samples so far."""
        chunks = self.chunks[request_id, index]
        latents = np.concatenate([read_latents(chunk) for chunk in chunks])
        return latents, np.concatenate([audio_of(chunk).samples for chunk in chunks])


def alone(llm, prompt, params):
    """A request's latents and samples, with nothing beside it and nothing cached."""
    assert llm.reset_prefix_cache()
    (output,) = llm.generate(prompt, params, use_tqdm=False)
    return read_latents(output.outputs[0]), audio_of(output).samples


def assert_same(take, wanted):
    """Patch by patch, so that one bad patch can't hide among good ones."""
    patches = len(wanted[0])
    assert len(take[0]) == patches
    for got, expected in zip(take, wanted, strict=True):
        assert relative_error(got, expected) < 1e-3
        worst = np.abs(got - expected).reshape(patches, -1).max()
        assert worst < 2e-3 * np.abs(expected).max()
