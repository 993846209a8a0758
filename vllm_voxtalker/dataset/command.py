"""`voxtalker dataset`: reads the rows, has Ray say those that are missing, and lists the result."""

from argparse import Namespace
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from blake3 import blake3
from tqdm import tqdm

from vllm_voxtalker.audio.formats import MAX_RATE, check_format
from vllm_voxtalker.client.checkpoint import (
    DEFAULT_CHECKPOINT,
    check_model_folder,
    own_engine_stamp,
)
from vllm_voxtalker.client.files import identity
from vllm_voxtalker.client.outcome import CommandError, Status, tell
from vllm_voxtalker.client.voice_options import read_clip
from vllm_voxtalker.client.voices import stored_voices
from vllm_voxtalker.dataset import cluster
from vllm_voxtalker.dataset.engine import engine_arguments
from vllm_voxtalker.dataset.fields import (
    FIELDS,
    Request,
    as_text,
    digest,
    id_for,
    read_fields,
    request_of,
)
from vllm_voxtalker.dataset.folder import FAILED, METADATA, DatasetFolder, WritingStep, open_folder
from vllm_voxtalker.dataset.rows import read_rows
from vllm_voxtalker.errors import InvalidRequestError, SynthesisError
from vllm_voxtalker.text.pronunciation.lexicon import Lexicon
from vllm_voxtalker.text.pronunciation.lexicon_files import read_lexicon
from vllm_voxtalker.text.reading import Reader, ReadingOptions
from vllm_voxtalker.text.script import Piece
from vllm_voxtalker.voices.file import fold_name

_UNCUT_WORDS = 10**6
_BAR: dict[str, Any] = {
    "bar_format": "{l_bar}{bar}| {n_fmt}/{total_fmt} rows{postfix}, {remaining} left",
    "delay": 0.001,  # until the first batch, which comes after all other messages
    "mininterval": 0,
    "smoothing": 0.02,
}


def run(args: Namespace) -> Status:
    if "://" in args.output:
        raise CommandError(f"--output must be a folder, not {args.output}. Mount it as one.")
    output = Path(args.output).resolve()
    if identity(args.file) in (identity(output / METADATA), identity(output / FAILED)):
        raise CommandError(f"{args.file} is read, and would be overwritten. Copy it elsewhere.")
    check_model_folder(args.model or DEFAULT_CHECKPOINT)
    args.file.stat()
    voices = {
        fold_name(voice["name"]): (voice["created_at"], voice["file_size"])
        for voice in stored_voices(args)
    }
    stamp = digest(own_engine_stamp(args), voices)
    with open_folder(output, stamp) as folder:
        _plan(args, folder, voices)
        if count := folder.count_to_say():
            try:
                _say(args, folder, count, (engine_arguments(args), output, stamp))
            except BaseException:
                with suppress(OSError):  # the first error says more
                    if folder.collect():
                        folder.vouch_for_the_rest()
                        folder.write_manifest()
                        tell(f"{METADATA} lists what is finished. The same command resumes.")
                raise
            folder.collect()
        folder.write_manifest()
        if lost := folder.count_to_say():  # a shared disk may show another node's files late
            raise CommandError(f"Rows that are missing from {output}: {lost}. Run this again.")
        return _report(args, folder, folder.tidy())


def _defaults(args: Namespace) -> Request:
    check_format(args.format, args.sample_rate or MAX_RATE)
    if args.ref_audio:
        read_clip(args.ref_audio)
    given = {name: value for name, value in vars(args).items() if name in FIELDS - {"lexicon"}}
    return read_fields(given | {"response_format": args.format}, Path.cwd())


def _plan(args: Namespace, folder: DatasetFolder, voices: dict[str, Any]) -> None:
    defaults, beside = _defaults(args), args.file.absolute().parent
    lexicon = read_lexicon(args.lexicon, args.encoding) if args.lexicon else None
    hash_clip = lru_cache(4096)(_hash_clip)
    rows = read_rows(args.file, args.encoding)
    for line, columns, error in tqdm(rows, "Reading", unit=" rows", disable=None, delay=1):
        id_ = None
        try:
            id_ = as_text(columns.get("id")) or None
            if error:
                raise InvalidRequestError(error)
            if id_ is None:  # unlike a line's number, this survives edits to other rows
                id_ = stem = id_for(columns)
                while folder.claim_id(id_, line) != line:
                    id_ = f"{stem}-{folder.count_repeat(stem) + 1}"
            elif (first := folder.claim_id(id_, line)) != line:
                raise InvalidRequestError(f"Line {first} has this id already. Ids may not repeat.")
            request = request_of(id_, columns, defaults, beside)
            if lexicon and (entries := _entries_for(request, lexicon)):
                request["lexicon"] = entries | request.get("lexicon", {})
            folder.add(line, id_, columns, request, _sources(request, hash_clip, voices))
        except InvalidRequestError as refusal:
            folder.fail(line, str(refusal), id_)


def _hash_clip(path: str) -> str:
    try:
        return blake3(Path(path).read_bytes()).hexdigest()
    except OSError as error:
        raise InvalidRequestError(f"ref_audio: {path}: {error.strerror}.") from None


def _sources(request: Request, hash_clip: Callable[[str], str], voices: dict[str, Any]) -> object:
    """Its clip's content, and the voices of its tags, which no fingerprint covers."""
    clip, text = request.get("ref_audio"), request["input"].casefold()
    tagged = {name: voices[name] for name in voices if name in text} if "<voice" in text else {}
    return clip and hash_clip(clip), tagged


def _entries_for(request: Request, lexicon: Lexicon) -> dict[str, str]:
    """Only those that occur, so that a new entry says only its rows again."""
    reader = Reader.of(request["input"], ReadingOptions(request["markup"]))
    pieces = [part.text for part in reader.read(lambda _: _UNCUT_WORDS) if isinstance(part, Piece)]
    return {
        words[start:end]: spelling.strip()
        for words in pieces
        for start, end, spelling in lexicon.find_edits(words)
    }


def _say(args: Namespace, folder: DatasetFolder, count: int, arguments: tuple[Any, ...]) -> None:
    failed, line, error = folder.failures()
    if failed:
        tell(f"Rows that can't be said: {failed}. The first is on line {line}: {error}")
    with (
        closing(_on_ray(args, folder.write_work(), count, arguments)) as batches,
        tqdm(desc="Saying", total=count, disable=None, **_BAR) as bar,
    ):
        hours = 0.0
        for batch in batches:
            for outcome in batch.to_pylist():
                hours += outcome["seconds"] / 3600
                if outcome["error"]:
                    folder.fail(outcome["line"], outcome["error"])
            bar.set_postfix_str(f"{hours:.2f} hours of audio", refresh=False)
            bar.update(len(batch))


def _on_ray(
    args: Namespace, work: Path, count: int, arguments: tuple[Any, ...]
) -> Generator[pa.Table, None, None]:
    """The outcomes of each batch. `arguments` are `WritingStep`'s."""
    # To Ray, "local" means a new one, which it would open to the network.
    address = None if args.ray_address == "local" else args.ray_address
    with cluster.connected(address, args.verbose):
        import ray.data

        found = cluster.count_gpus()
        if (args.gpus or 0) > found and not address:
            raise CommandError(f"--gpus is {args.gpus}, and this machine has {found}.")
        gpus = min(count, args.gpus or found)
        place = f"GPUs: {gpus}" if gpus else "Ray has no GPU, so one engine runs on a CPU"
        tell(f"Rows to say: {count}. {place}. An engine takes a minute or so to start.")
        if gpus > found:
            tell(f"GPUs that the cluster has now: {found}. The other engines wait for one.")
        try:
            # A reader that waits for room would keep its core from the step that makes room.
            # Ray's filter of extensions drops any path that has a question mark.
            rows = ray.data.read_parquet(str(work), num_cpus=0, file_extensions=None)
            size = cluster.batch_rows(count, gpus)
            outcomes = cluster.spread(rows, WritingStep, arguments, gpus, size)
            yield from outcomes.iter_batches(batch_size=None, batch_format="pyarrow")
        except ray.exceptions.RayError as failure:
            raise _cause_of(failure) from None


def _cause_of(failure: Exception) -> Exception:
    cause = getattr(failure, "cause", None) or failure
    if isinstance(cause, FileNotFoundError):
        return CommandError(f"{cause}. Every node must share the output folder.")
    if isinstance(cause, CommandError | OSError):
        return cause
    return CommandError(str(cause) if isinstance(cause, SynthesisError) else f"Ray failed: {cause}")


def _report(args: Namespace, folder: DatasetFolder, spare: int) -> Status:
    totals, (failed, line, error) = folder.totals(), folder.failures()
    output, hours = Path(args.output), totals.seconds / 3600
    tell(f"Rows in {output / METADATA}: {totals.rows}, with {hours:.2f} hours of audio.")
    if totals.cut_short:
        tell(f"Rows that were cut short, with the finish_reason length: {totals.cut_short}.")
    if totals.in_doubt:
        tell(f"Rows whose verification has doubts: {totals.in_doubt}.")
    if spare:
        tell(f"Audio files of earlier rows that are kept, but not listed: {spare}.")
    if failed:
        tell(f"Rows in {output / FAILED}: {failed}. The first is on line {line}: {error}")
    return Status.FAILED if failed else Status.DONE
