"""How a feature gets the listener, or refuses for want of one. It loads no torch until then."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING

from vllm_voxtalker.errors import InvalidRequestError

if TYPE_CHECKING:
    from vllm_voxtalker.workers.listener.recogniser import Recogniser

ADVISED_LISTENER = "openai/whisper-base"


def no_listener(param: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{param} needs the `listener` setting, which is off. Start with --additional-config "
        f"""'{json.dumps({"voxtalker": {"listener": ADVISED_LISTENER}})}'.""",
        param,
    )


@lru_cache(maxsize=1)
def load_recogniser(name: str, device: str) -> "Recogniser":
    """For offline work, in this process."""
    from vllm_voxtalker.workers.listener.recogniser import Recogniser

    return Recogniser(name, device)
