"""This plugin's settings: `--additional-config '{"voxtalker": {...}}'`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_data_path
from pydantic import BaseModel, ConfigDict, Field, IPvAnyNetwork, ValidationError

Dialect = Literal["openai", "vllm-omni"]

MOST_BATCH_ITEMS = 4096


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    # With bfloat16 on a GPU, the VAE keeps its activations in fp16 unless this is set.
    float32_vae: bool = False
    # State for more requests than this is logged once. The default is twice --max-num-seqs.
    live_state_warning: int | None = Field(None, ge=1)
    # For requests that name none. Lossy if changed.
    solver: Literal["euler", "ab2"] = "euler"
    inference_timesteps: int = Field(10, ge=2, le=50)
    # Lossy: flow steps after this share of them run with no guidance, at half the cost.
    cfg_cutoff_ratio: float = Field(1, ge=0, le=1)
    # With no request for this long, the engine frees its GPU memory until the next.
    idle_sleep_seconds: float | None = Field(None, gt=0, le=7 * 86_400)
    # A LoRA adapter's folder or Hub id. It is added to the weights at start.
    merge_lora: str | None = Field(None, min_length=1)

    # A Whisper model's folder or Hub id, for word times, checked speech and transcripts.
    listener: str | None = Field(None, min_length=1)

    dialect: Dialect = "openai"
    voices_folder: Path = Field(default_factory=lambda: user_data_path("vllm-voxtalker") / "voices")
    # A vllm-omni server's voices, copied in at each start.
    import_voices_from: Path | None = None
    # Each tenant's keys and limits, in YAML. It is read again when it changes.
    tenants_file: Path | None = None
    # Where each request's usage is appended. Workers and replicas may share it.
    usage_folder: Path | None = None
    # The addresses that `ref_audio` URLs may reach, beside public ones.
    allowed_clip_networks: tuple[IPvAnyNetwork, ...] = ()

    # About 12 s of speech, which leaves room for a clip within the 30 s that the model says well.
    piece_words: int = Field(30, ge=4, le=200)
    # Spellings for every request, or a file of them. A request's own entries win.
    lexicon: dict[str, str] | Path | None = None
    pieces_ahead: int = Field(3, ge=0, le=64)
    clip_cache_bytes: int = Field(256 << 20, ge=0)
    # For each API worker. The default goes by the cores that the server may use.
    encoder_processes: int | None = Field(None, ge=1, le=256)

    max_text_characters: int = Field(200_000, ge=1)
    max_clip_bytes: int = Field(32 << 20, ge=1)
    max_body_bytes: int = Field(48 << 20, ge=1)
    max_batch_items: int = Field(64, ge=1, le=MOST_BATCH_ITEMS)
    max_voices: int = Field(1000, ge=0)
    max_open_requests: int = Field(2048, ge=1)
    # The longest step to admit streams for. See `engine.shared.scheduling.step_budget`.
    max_step_seconds: float | None = Field(None, gt=0, allow_inf_nan=False)
    # How long a new request may wait for capacity before it gets 503.
    max_wait_seconds: float = Field(2, gt=0, allow_inf_nan=False)
    # A player that reads in real time can leave a full socket unwritable for minutes.
    stall_seconds: float = Field(300, gt=0, allow_inf_nan=False)
    max_fetch_seconds: float = Field(10, gt=0, allow_inf_nan=False)
    # For each 30 s of audio.
    max_listen_seconds: float = Field(60, gt=0, allow_inf_nan=False)
    # A call's socket is silent for as long as its caller talks, or is on hold.
    max_idle_seconds: float = Field(3600, gt=0, allow_inf_nan=False)

    @classmethod
    def from_additional_config(cls, additional_config: Mapping[str, Any]) -> "Settings":
        try:
            return cls.model_validate(additional_config.get("voxtalker", {}))
        except ValidationError as error:
            problems = "; ".join(
                f"{'.'.join(map(str, ('voxtalker', *problem['loc'])))}: {problem['msg']}"
                for problem in error.errors()
            )
            raise ValueError(f"Bad --additional-config. {problems}.") from None
