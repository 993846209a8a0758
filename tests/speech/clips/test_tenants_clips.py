import asyncio
from types import SimpleNamespace

from tests.audio.clips import tone
from tests.server.api import data_url, wav_of
from vllm_voxtalker.caller import Caller, Tenant, working_for
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.speech.clips.clip_loader import ClipLoader


def test_a_decoded_clip_is_kept_for_its_own_tenant_alone():
    model = SimpleNamespace(allowed_local_media_path="", allowed_media_domains=None)
    loader = ClipLoader(SimpleNamespace(clip_rate=16_000, settings=Settings(), model_config=model))

    def load(tenant, id="1"):
        with working_for(Caller(tenant=Tenant(tenant, id=id))):
            return asyncio.run(loader.load(data_url(wav_of(tone(1)))))

    assert load("acme") is load("acme") is not load("other")
    assert load("acme") is not load("acme", id="2")
