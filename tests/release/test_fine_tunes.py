"""The commands of docs/fine-tuning.md, on a full fine-tune and on a LoRA that was trained on it."""

import pytest

from tests.entrypoints.api import FLAGS, Api
from tests.release.hub import modelscope, published_files
from tests.release.trainer import DEFAULT_LORA, train
from tests.support.device import relative_error
from tests.support.lora import adapt
from tests.support.oracle import Oracle
from tests.support.server import serve
from tests.support.tiny import TINY

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    base = tmp_path_factory.mktemp("base")
    for name, content in published_files().items():
        (base / name).write_bytes(content)
    return train(base, tmp_path_factory.mktemp("full"))


@pytest.fixture(scope="module")
def lora(full, tmp_path_factory):
    return train(full, tmp_path_factory.mktemp("lora"), DEFAULT_LORA)


@pytest.fixture(scope="module")
def tuned(full, lora):
    flags = *FLAGS, "--trust-remote-code", "--enable-lora", "--lora-modules", f"ann={lora}"
    env = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
    with serve(*flags, model=full, env=env) as server, Api(server) as client:
        yield client


def test_each_gives_the_references_speech_for_the_same_folder(tuned, full, lora):
    oracles = Oracle(TINY), Oracle(full), adapt(Oracle(full), lora)
    base, whole, adapted = (oracle.say("red", 4, max_len=3).samples for oracle in oracles)
    assert min(relative_error(whole, base), relative_error(adapted, whole)) > 0.01
    for name, wanted in ((None, whole), ("ann", adapted)):
        samples = tuned.samples("red", model=name, seed=4, max_new_tokens=3)
        assert relative_error(samples, wanted) < 1e-3


def test_a_lora_that_cannot_be_loaded_is_a_400_that_says_why(tuned, full, lora, tmp_path):
    def load(path):
        body = {"lora_name": "bob", "lora_path": str(path)}
        return tuned.post("/v1/load_lora_adapter", json=body)

    for path, cause in {
        train(full, tmp_path, DEFAULT_LORA | {"r": 64}): "rank 64: raise --max-lora-rank from 32.",
        lora.parent: "give its folder `latest`.",
        full: "serve it as the model.",
        tmp_path / "missing": "No such file or directory",
    }.items():
        reply = load(path)
        assert reply.status_code == 400
        message = reply.json()["error"]["message"]
        assert message.startswith("The LoRA can't be loaded as 'bob'.") and cause in message
    assert load(lora).status_code == 200


def test_modelscope_gives_the_checkpoint_and_its_code_never_runs(tmp_path):
    """The real client, and a repository whose only VAE is audiovae.pth."""
    with modelscope("openbmb/tiny", published_files()) as url:
        env = {"VLLM_USE_MODELSCOPE": "1", "MODELSCOPE_ENDPOINT": url, "HF_ENDPOINT": url}
        env |= {"MODELSCOPE_CACHE": str(tmp_path), "MODELSCOPE_HOME": str(tmp_path)}
        env |= {"https_proxy": url}  # so that no default address is ever reached
        flags = *FLAGS, "--trust-remote-code"
        with serve(*flags, model="openbmb/tiny", env=env) as server, Api(server) as client:
            assert client.hear("Red blue.").words == ["red", "blue"]
