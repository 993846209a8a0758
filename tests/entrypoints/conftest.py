import pytest
import safetensors.numpy

from tests.entrypoints.api import FLAGS, VOICES, Api, settings_flag, wav_of
from tests.support.server import serve
from tests.support.tiny import never_stopping


@pytest.fixture(scope="session")
def strict(api, low, high, voices_folder, tmp_path_factory):
    """A second server on the same voices folder.

    It has vllm-omni's dialect, tight limits, two names, a model that never stops, and routes that
    load LoRAs. test_strict_server.py ends by killing its engine.
    """
    folder = tmp_path_factory.mktemp("strict")
    model = never_stopping(folder / "model")
    omni = {"name": "imported", "sample_rate": "48000", "consent": "given"}
    safetensors.numpy.save_file({"audio": high}, folder / "voice.safetensors", omni)
    api.upload("earlier", wav_of(low), ref_text="Red blue.")
    flags = settings_flag(
        dialect="vllm-omni",
        voices_folder=voices_folder,
        import_voices_from=folder,
        piece_words=8,
        max_clip_bytes=200_000,
        max_body_bytes=400_000,
        max_voices=len(api.get(VOICES).json()["uploaded_voices"]) + 1,
        max_open_requests=5,
        stall_seconds=3,
        max_fetch_seconds=1,
        allowed_clip_networks=["127.0.0.1"],
        max_idle_seconds=8,
    )
    flags += ("--max-num-queued-reqs", "3", "--enable-server-load-tracking")
    flags += ("--served-model-name", "strict", "alias", "--enable-lora")
    env = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
    with serve(*FLAGS, *flags, model=str(model), env=env) as server, Api(server) as client:
        client.successes_at_start = client.metric("request_success_total")
        yield client
