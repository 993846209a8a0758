import asyncio
from types import SimpleNamespace

import pytest

from tests.audio.clips import tone
from tests.entrypoints.api import data_url, wav_of
from vllm_voxtalker.errors import InvalidRequestError
from vllm_voxtalker.serving.clips.clip_loader import ClipLoader
from vllm_voxtalker.serving.request import Caller
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.tenants.tenant import OPERATOR, Tenant


@pytest.fixture
def load(tmp_path):
    model = SimpleNamespace(allowed_local_media_path=str(tmp_path), allowed_media_domains=None)
    loader = ClipLoader(SimpleNamespace(clip_rate=16_000, settings=Settings(), model_config=model))

    def load(tenant, url, id="1"):
        return asyncio.run(loader.load(Caller(tenant=Tenant(tenant, id=id)), url))

    return load


def test_a_decoded_clip_is_kept_for_its_own_tenant_alone(load):
    url = data_url(wav_of(tone(1)))
    assert load("acme", url) is load("acme", url) is not load("other", url)
    assert load("acme", url) is not load("acme", url, id="2")


def test_only_the_operator_has_the_servers_files(load, tmp_path):
    (path := tmp_path / "a clip é.wav").write_bytes(wav_of(tone(1)))
    assert load(OPERATOR, path.as_uri()).seconds == 1
    for url in (path.as_uri(), path.as_uri().replace("file", "FILE", 1), f"{path.as_uri()}.none"):
        with pytest.raises(InvalidRequestError, match="operator's key"):
            load("acme", url)
    with pytest.raises(InvalidRequestError, match="can't be"):
        load(OPERATOR, f"{path.as_uri()}%00")
