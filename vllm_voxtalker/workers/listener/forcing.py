"""Gives Whisper the text as its own output, and reads off how likely it finds each token.

It does so twice: cold, and after the text as a prompt, which tells it how names and numbers are
written. Each piece has a window to itself, so no request's audio can affect another's result.
"""

from collections import defaultdict
from collections.abc import Sequence
from threading import Lock
from typing import NamedTuple

import numpy as np
import regex
import torch
from numpy.typing import NDArray
from torch import Tensor

from vllm_voxtalker.audio.waveform import Samples
from vllm_voxtalker.text.words import SPOKEN
from vllm_voxtalker.workers.listener.files import BATCH_SECONDS
from vllm_voxtalker.workers.listener.network import Network
from vllm_voxtalker.workers.listener.whisper import RATE, Whisper

REACH = 6


class Evidence(NamedTuple):
    """Each has a row for each token of the text, and one for its end.

    Attributes:
        cold: Log-probabilities. Column `REACH` is that of the row's own token, and the columns
            around it are those of the text's earlier and later tokens in its place.
        prompted: The same, when Whisper has been shown the text beforehand.
        attention: How much each row looks at each frame of the window.
    """

    cold: NDArray[np.float32]
    prompted: NDArray[np.float32]
    attention: NDArray[np.float32]


class WhisperWindow(NamedTuple):
    seconds: int
    tokens: int


# Whisper was trained on 30 s. Half of that holds a usual piece, and `verdict` is fitted to it.
# Each window in a batch is a pass of its own.
WINDOWS = (WhisperWindow(15, 96), WhisperWindow(30, 220))
_TAIL_SECONDS = 0.3
_ROWS = (1, 2, 3, 4, 6, 8)
_HINT_TOKENS = 8
_LANGUAGE = -1  # stands for the token that the pass itself finds
_FIGURE = regex.compile(r"[\d\p{Sc}%]")


def window_for(seconds: float, tokens: int) -> WhisperWindow | None:
    needed = seconds + _TAIL_SECONDS
    return next((w for w in WINDOWS if needed <= w.seconds and tokens <= w.tokens), None)


class ForcedRow(NamedTuple):
    samples: Samples  # at Whisper's rate
    ids: list[int]
    window: WhisperWindow


class Forcing:
    """On a GPU, every shape is captured at the start, and nothing runs outside a graph."""

    def __init__(self, whisper: Whisper) -> None:
        model, tokens = whisper.model, whisper.tokens
        self._network = Network(model, whisper.processor.feature_extractor)
        self._device = model.device
        tokenizer = whisper.processor.tokenizer
        self._end, self._start = tokenizer.eos_token_id, tokens.decoder_start_token_id
        self._prompt = tokenizer.convert_tokens_to_ids("<|startofprev|>")
        task = [_LANGUAGE, tokens.task_to_id["transcribe"]] if whisper.languages else []
        self._opening = [self._start, *task, tokens.no_timestamps_token_id]
        self._languages = torch.tensor([*whisper.languages.values()] or [0], device=self._device)

        # Whisper's own taste in punctuation and figures should not count against a word.
        texts = tokenizer.backend_tokenizer.decode_batch([[id] for id in range(self._end)])
        is_unspoken, is_figure = np.ones((2, model.config.vocab_size), bool)
        is_unspoken[: self._end + 1] = [*(not SPOKEN.search(text) for text in texts), False]
        is_figure[: self._end + 1] = [*(bool(_FIGURE.search(text)) for text in texts), False]
        self._is_unspoken = torch.from_numpy(is_unspoken).to(self._device)
        self._is_figure = torch.from_numpy(is_figure).to(self._device)

        self._lock = Lock()  # the graphs share their memory
        self._graphs: dict[tuple[WhisperWindow, int], _Graph] = {}
        if self._device.type == "cuda":
            with torch.cuda.device(self._device):
                self._capture()

    @torch.inference_mode()
    def __call__(self, rows: Sequence[ForcedRow]) -> list[Evidence]:
        by_window = defaultdict(list)
        for index, row in enumerate(rows):
            by_window[row.window].append(index)
        found: dict[int, Evidence] = {}
        for window, indices in by_window.items():
            most = _sizes(window)[-1]
            for at in range(0, len(indices), most):
                batch = indices[at : at + most]
                found.update(zip(batch, self._run([rows[i] for i in batch], window), strict=True))
        return [found[index] for index in range(len(rows))]

    def _run(self, rows: list[ForcedRow], window: WhisperWindow) -> list[Evidence]:
        if self._graphs:
            size = next(size for size in _sizes(window) if size >= len(rows))
            inputs = self._inputs(rows, size, window)
            with self._lock, torch.cuda.device(self._device):
                outputs = self._graphs[window, size].run(inputs)
        else:
            tokens = max(len(row.ids) for row in rows)
            outputs = self._step(
                *self._inputs(rows, len(rows), WhisperWindow(window.seconds, tokens))
            )
        cold, prompted, attention = (output.numpy() for output in outputs)
        ends = (len(row.ids) + 1 for row in rows)
        return [
            Evidence(cold[at, :end], prompted[at, :end], attention[at, :end])
            for at, end in enumerate(ends)
        ]

    def _inputs(self, rows: list[ForcedRow], size: int, window: WhisperWindow) -> list[Tensor]:
        """Rows beyond those given are silence, with no text."""
        opening, tokens = self._opening, window.tokens
        samples = np.zeros((size, window.seconds * RATE), np.float32)
        hint, cold, prompted = (
            np.full((size, length), self._end)
            for length in (
                _HINT_TOKENS + 2,
                len(opening) + tokens + 1,
                len(opening) + 2 * tokens + 1,
            )
        )
        lengths = np.zeros(size, np.int64)
        for at, (audio, ids, _) in enumerate(rows):
            samples[at, : len(audio)], lengths[at] = audio, len(ids)
            hint[at] = [self._prompt, *np.resize(ids, _HINT_TOKENS), self._start]
            cold[at, : len(opening) + len(ids)] = opening + ids
            prompted[at, : len(opening) + 2 * len(ids) + 1] = [self._prompt, *ids, *opening, *ids]
        return [torch.from_numpy(each) for each in (samples, hint, cold, prompted, lengths)]

    def _step(
        self, samples: Tensor, hint: Tensor, cold: Tensor, prompted: Tensor, lengths: Tensor
    ) -> list[Tensor]:
        network, opening = self._network, len(self._opening)
        audio = network.keys_and_values(network.encode(samples))
        logits = network.logits(network.decode(hint, audio)[0][:, -1])
        language = self._languages[logits[:, self._languages].argmax(1, keepdim=True)]

        targets = cold[:, opening:]
        states, aligning = network.decode(cold.where(cold != _LANGUAGE, language)[:, :-1], audio)
        attention = aligning[:, :, opening - 1 :].float().softmax(3).mean(1)
        cold_scores = self._score(states[:, opening - 1 :], targets)

        states, _ = network.decode(prompted.where(prompted != _LANGUAGE, language), audio)
        places = lengths[:, None] + opening + torch.arange(targets.shape[1], device=self._device)
        states = states.gather(1, places[:, :, None].expand(-1, -1, states.shape[2]))
        return [cold_scores, self._score(states, targets), attention]

    def _score(self, states: Tensor, targets: Tensor) -> Tensor:
        """See `Evidence`."""
        logits = self._network.logits(states)
        rivals = self._is_unspoken | (self._is_figure & ~self._is_figure[targets][:, :, None])
        total = logits.masked_fill(rivals, -torch.inf).logsumexp(2, keepdim=True)
        places = torch.arange(targets.shape[1], device=self._device)[:, None]
        offsets = torch.arange(-REACH, REACH + 1, device=self._device)
        nearby = targets[:, (places + offsets).clamp(0, targets.shape[1] - 1)]
        return (logits.gather(2, nearby) - total).clamp(max=0)

    @torch.inference_mode()
    def _capture(self) -> None:
        """Largest first, so that smaller graphs reuse its memory."""
        pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        for window in reversed(WINDOWS):
            for size in reversed(_sizes(window)):
                inputs = [each.to(self._device) for each in self._inputs([], size, window)]
                self._step(*inputs)  # libraries set up for a new shape outside the graph
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, pool, stream):
                    outputs = self._step(*inputs)
                self._graphs[window, size] = _Graph(graph, inputs, outputs)


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: list[Tensor]

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        for buffer, given in zip(self.inputs, inputs, strict=True):
            buffer.copy_(given)
        self.graph.replay()
        return [output.cpu() for output in self.outputs]


def _sizes(window: WhisperWindow) -> list[int]:
    return [rows for rows in _ROWS if rows * window.seconds <= BATCH_SECONDS]
