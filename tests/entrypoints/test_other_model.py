import shutil

import httpx
from transformers import LlamaConfig

from tests.support.server import serve
from tests.support.tiny import TINY


def test_another_models_server_is_as_it_was(tmp_path):
    LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=512,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=64,
    ).save_pretrained(tmp_path)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(f"{TINY}/{name}", tmp_path / name)
    flags = ("--load-format", "dummy", "--enforce-eager", "--max-num-seqs", "2")
    with (
        serve(*flags, model=str(tmp_path)) as server,
        httpx.Client(base_url=server.url, timeout=120, trust_env=False) as client,
    ):
        request = {"prompt": "red", "max_tokens": 3, "temperature": 0, "ignore_eos": True}
        reply = client.post("/v1/completions", json=request)
        assert reply.json()["usage"]["completion_tokens"] == 3
        assert client.post("/v1/audio/speech", json={"input": "Red."}).status_code == 404
