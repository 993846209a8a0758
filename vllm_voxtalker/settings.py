"""This plugin's settings: `--additional-config '{"voxtalker": {...}}'`."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    # With bfloat16 on a GPU, the VAE keeps its activations in fp16 unless this is set.
    float32_vae: bool = False
    # State for more requests than this is logged once. The default is twice --max-num-seqs.
    live_state_warning: int | None = Field(None, ge=1)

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
