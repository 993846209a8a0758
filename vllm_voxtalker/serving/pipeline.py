"""From a whole text to bytes: see `Pipeline.speak`. `session/` uses the same parts for sockets."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial

import numpy as np
import pybase64

from vllm_voxtalker.audio.waveform import Audio, Samples
from vllm_voxtalker.audio.write.file import encode_file
from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.engine.front.service import SpeechEngine
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.engine.shared.prompts import as_model_clip
from vllm_voxtalker.engine.shared.scheduling import patch_work
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.model.limits import MAX_CLIP_SECONDS
from vllm_voxtalker.serving.accounts import Accounts
from vllm_voxtalker.serving.admission import Admission
from vllm_voxtalker.serving.clips.clip_loader import ClipLoader
from vllm_voxtalker.serving.clips.voice_library import VoiceLibrary
from vllm_voxtalker.serving.counters import SharedNumbers
from vllm_voxtalker.serving.encoding import encode_stream, encode_whole
from vllm_voxtalker.serving.fingerprints import Fingerprints
from vllm_voxtalker.serving.gpu_load import GpuLoad
from vllm_voxtalker.serving.hearing.checking import Verification
from vllm_voxtalker.serving.hearing.timing import WordTimes
from vllm_voxtalker.serving.narration import Narration
from vllm_voxtalker.serving.plan import new_seed
from vllm_voxtalker.serving.request import Caller, Request, SayOptions, Sending, Usage
from vllm_voxtalker.serving.speaker_prompt import LoadedVoice, SpeakerPrompt, speaker_prompt_for
from vllm_voxtalker.serving.synthesizer import Synthesizer, adapters_of, no_such_model
from vllm_voxtalker.text.cleaning import check_has_speech, clean_text
from vllm_voxtalker.text.pronunciation.lexicon import Lexicon
from vllm_voxtalker.text.pronunciation.lexicon_files import load_lexicon
from vllm_voxtalker.text.pronunciation.normalising import load_normaliser
from vllm_voxtalker.text.reading import Reader, ReadingOptions
from vllm_voxtalker.threads import Threads
from vllm_voxtalker.voices.builtin import SAMPLE_TEXT
from vllm_voxtalker.voices.file import Voice, VoiceInfo
from vllm_voxtalker.workers.encoders.pool import EncoderPool
from vllm_voxtalker.workers.listener.files import no_listener
from vllm_voxtalker.workers.sizing import pool_size, usable_cores

_INLINE_ENTRIES = 50  # about a millisecond
_LEXICONS = Threads("reading lexicons", 1)
_NORMALISER = Threads("loading the normaliser", 1)
_DESIGNS = Threads("checking designed voices", 2)


class Pipeline:
    def __init__(self, engine: SpeechEngine, numbers: SharedNumbers, accounts: Accounts) -> None:
        self.engine, self.listener, self.accounts = engine, engine.listener, accounts
        self.settings = settings = engine.settings
        size = pool_size(usable_cores(), engine.api_workers, engine.engine_count)
        self.encoders = EncoderPool(settings.encoder_processes or size)
        gpu = GpuLoad(numbers, engine.slots // engine.engine_count, engine.engine_count)
        waits = settings.max_wait_seconds, engine.is_real_time, engine.most_queued
        self.admission = Admission(gpu, self.encoders, numbers, *waits)
        self.synthesizer = Synthesizer(engine, self.admission)
        self.voices = VoiceLibrary(engine)
        self._clips = ClipLoader(engine)
        self._lexicon = load_lexicon(settings.lexicon)
        self.fingerprints = Fingerprints(engine, self._lexicon)
        self._can_normalize = False

    async def speak(self, request: Request, text: str) -> AsyncGenerator[bytes, None]:
        """A whole text's audio. All that is wrong with the request is raised before the first part.

        Closing this ends all of the request's work. A file's first part is empty, and comes when
        the file is complete.
        """
        options, caller = request.options, request.caller
        self.check_length(len(text), "input")
        with self.accounts.open(request, len(text)):  # the tenant's rate, the metrics and the usage
            async with self.admission.admit(request):  # the gate: no work is spent before it
                # Text to pieces, each with the prompt of its speaker.
                reader = Reader.of(text, await self.reading(options))
                voice, speaker = await self.own_speaker(caller, options)
                narration = Narration(request, speaker.described, self.synthesizer)
                await narration.prepare(reader, partial(self.voices.find, caller))
                request.fingerprint = self.fingerprints.of(options.model, voice)
                request.usage.characters = len(text)
                # Pieces to takes, and takes to audio.
                audio = narration.say(reader)
                # Audio to bytes.
                if not request.sending.is_file:
                    async with aclosing(encode_stream(audio, request, self.encoders)) as parts:
                        async for part in parts:
                            yield part
                    return
                file = await encode_whole(audio, request, self.encoders)
            with file:
                request.size = file.size
                yield b""
                async for block in file.read(request.usage):
                    yield block

    def request(
        self, caller: Caller, options: SayOptions, output: Output, sending: Sending
    ) -> Request:
        adapter = None
        if options.model and not (adapter := adapters_of(self.engine, caller).get(options.model)):
            raise no_such_model(options.model)
        if options.verify and sending is Sending.STREAM:
            sending = Sending.PIECES  # a piece that is checked can't be sent as it is made
        seed = new_seed(self.engine) if options.seed is None else options.seed
        flow_steps, _ = options.args.flow(self.settings)
        return Request(
            *(caller, options, output, sending, adapter, seed, patch_work(flow_steps)),
            word_times=WordTimes(self.listener) if options.word_timestamps else None,
            verification=Verification() if options.verify else None,
        )

    def check_length(self, characters: int, param: str) -> None:
        if characters > (most := self.settings.max_text_characters):
            raise InvalidRequestError(
                f"The text is too long: {characters} characters, and the maximum is {most}.", param
            )

    async def reading(self, options: SayOptions) -> ReadingOptions:
        if options.verify and self.listener is None:
            raise no_listener("verify")
        lexicon = self._lexicon
        if entries := options.lexicon:
            if len(entries) > _INLINE_ENTRIES:
                own = await _LEXICONS.run(Lexicon, entries, size=len(entries))
            else:
                own = Lexicon(entries)
            lexicon = own.over(lexicon)
        if options.normalize and not self._can_normalize:
            await _NORMALISER.run(load_normaliser)
            self._can_normalize = True
        is_heard = options.word_timestamps or options.verify
        return ReadingOptions(options.markup, lexicon, options.normalize, keep_source=is_heard)

    async def own_speaker(
        self, caller: Caller, options: SayOptions
    ) -> tuple[LoadedVoice, SpeakerPrompt]:
        """An inline clip wins over a named voice, which OpenAI's clients must always send."""
        if options.ref_audio:
            voice = LoadedVoice((await self._clips.load(caller, options.ref_audio),))
        else:
            voice = await self.voices.find(caller, options.voice or "")
        how = options.ref_text, options.clone_mode, options.instructions
        return voice, speaker_prompt_for(voice, *how)

    async def design(self, caller: Caller, info: VoiceInfo, seed: int | None) -> Voice:
        """A voice that fits `info.speaker_description`, saying `info.ref_text` if it is given."""
        engine, text = self.engine, clean_text(info.ref_text or SAMPLE_TEXT)
        check_has_speech(text, "ref_text")
        check_has_speech(info.speaker_description or "", "speaker_description")
        longest = int(MAX_CLIP_SECONDS * engine.rate) // engine.config.samples_per_patch
        options = SayOptions(model=info.model, seed=seed, args=SpeechArgs(max_new_tokens=longest))
        output = Output("f32", engine.rate, engine.rate, 1)
        request = self.request(caller, options, output, Sending.WHOLE)
        speaker = SpeakerPrompt().described(info.speaker_description)
        with self.accounts.open(request, len(text)):  # the caller can download the speech
            async with self.admission.admit(request):
                samples = await self._samples(request, speaker, text)
            try:
                if request.finish_reason != "stop":
                    raise InvalidRequestError("Its speech did not end in time.")
                audio = Audio(samples, engine.rate)
                await _DESIGNS.run(as_model_clip, audio, engine.clip_rate)
            except InvalidRequestError as error:
                request.usage = Usage()
                raise InvalidRequestError(
                    f"No voice could be designed from this description, text and seed. {error}"
                ) from error
            request.usage.characters, request.usage.delivered_seconds = len(text), audio.seconds
        return Voice(replace(info, ref_text=text, file_size=samples.nbytes), audio)

    async def _samples(self, request: Request, speaker: SpeakerPrompt, text: str) -> Samples:
        """Of a plain text, with no lexicon."""
        reader = Reader.of(text, ReadingOptions(markup=False))
        narration = Narration(request, speaker.described, self.synthesizer)
        await narration.prepare(reader, partial(self.voices.find, request.caller))
        return np.concatenate([chunk.audio.samples async for chunk in narration.say(reader)])

    async def start(self) -> None:
        """Starts the workers, and pays a first request's costs before the server is healthy."""
        if (folder := self.settings.import_voices_from) is not None:
            self.voices.import_from(folder.expanduser())
        await self.encoders.start()
        if self.listener is not None:
            await self.listener.start()
        hum = 0.3 * np.sin(np.arange(4_000, dtype=np.float32) / 6)
        clip = "data:;base64," + pybase64.b64encode_as_string(encode_file(hum, "wav", 8_000, 8_000))
        plain = SayOptions(args=SpeechArgs(max_new_tokens=2))
        output = Output("pcm", self.engine.rate, 24_000, 1)
        for options in (plain, replace(plain, ref_audio=clip, ref_text="Hm.", clone_mode="both")):
            request = self.request(Caller(), options, output, Sending.BATCH)
            request.is_counted = False
            async for _ in self.speak(request, "Hi."):
                pass
        self._watcher = asyncio.create_task(self.admission.watch(self.engine.unfinished))
