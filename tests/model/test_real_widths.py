"""Each network against OpenBMB's, in fp32, at the release's widths but two layers deep."""

import pytest
import torch
from voxcpm.model.voxcpm2 import VoxCPM2Model, VoxCPMConfig
from voxcpm.modules.audiovae import AudioVAEV2

from benchmarks.random_checkpoint import random_tensors, release_config
from tests.support.device import relative_error
from vllm_voxtalker.kernels import solves
from vllm_voxtalker.kernels.paged_attention import Pages, attend_paged
from vllm_voxtalker.model import flow, vae
from vllm_voxtalker.model.checkpoint import Checkpoint
from vllm_voxtalker.model.config import VoxConfig
from vllm_voxtalker.model.networks import Networks
from vllm_voxtalker.model.transformer import Precision

pytestmark = pytest.mark.slow

VOCABULARY = 512
TOLERANCE = 1e-4


def causal_attention(qkv, positions, table):
    cache, starts = qkv.new_zeros(1, 2, len(qkv), 256), torch.tensor([0, len(qkv)])
    return attend_paged(qkv, positions, table, Pages(cache, positions, starts, starts[None, :1]))


@pytest.fixture(scope="module")
def tensors():
    files = {
        file: {k: t.cpu() for k, t in each.items()} for file, each in random_tensors(2).items()
    }
    main = files["model.safetensors"]
    main["base_lm.embed_tokens.weight"] = main["base_lm.embed_tokens.weight"][:VOCABULARY].clone()
    main["stop_head.weight"] = torch.randn(2, 2048, generator=torch.Generator().manual_seed(0))
    return main, files["audiovae.pth"]


@pytest.fixture(scope="module", params=[False, True], ids=["release", "mup"])
def pair(request, tensors):
    raw = release_config(2) | {"dtype": "float32", "max_length": 64}
    raw["lm_config"] |= {"vocab_size": VOCABULARY, "use_mup": request.param}
    if request.param:  # and a stretched RoPE in both LMs, which the release doesn't have either
        scaling = raw["lm_config"]["rope_scaling"]
        scaling["original_max_position_embeddings"] = 4096
        scaling["long_factor"] = [2 * factor for factor in scaling["long_factor"]]
        raw["residual_lm_no_rope"] = False
    main, audio_vae = tensors
    config = VoxCPMConfig.model_validate(raw)
    no_tokenizer = type("Tokenizer", (), {"vocab": {}})
    theirs = VoxCPM2Model(config, no_tokenizer, AudioVAEV2(config.audio_vae_config), device="cpu")
    theirs.load_state_dict(main | {f"audio_vae.{name}": t for name, t in audio_vae.items()})
    ours = Networks(
        Checkpoint((main | audio_vae).items(), torch.device("cpu")),
        VoxConfig.model_validate(raw),
        [causal_attention] * 4,
        64,
        Precision(torch.float32),
        torch.float32,
    )
    torch.manual_seed(0)
    with torch.inference_mode():
        yield ours, theirs.eval()


def test_local_encoder(pair):
    ours, theirs = pair
    patches = torch.randn(3, 4, 64)
    wanted = theirs.enc_to_lm_proj(theirs.feat_encoder(patches[None]))[0]
    assert relative_error(ours.local_encoder(patches), wanted) < TOLERANCE


def test_both_lms_with_the_quantiser_and_stop_head(pair):
    ours, theirs = pair
    ids, audio = torch.randint(VOCABULARY, (12,)), torch.randn(12, 2048)
    is_audio = torch.arange(12) % 4 == 3
    mask, lm = is_audio[:, None], theirs.config.lm_config
    text = theirs.base_lm.embed_tokens(ids) * (lm.scale_emb if lm.use_mup else 1)
    scaffold = theirs.base_lm(torch.where(mask, audio, text)[None])[0][0]
    scaffold = torch.where(mask, theirs.fsq_layer(scaffold), scaffold)
    fused = theirs.fusion_concat_proj(torch.cat((scaffold, audio * mask), 1))
    wanted = torch.cat((scaffold, theirs.residual_lm(fused[None])[0][0]), 1)
    stops = theirs.stop_head(theirs.stop_actn(theirs.stop_proj(scaffold))).argmax(1).bool()

    got = ours.backbone(ids, torch.arange(12), audio, is_audio)

    assert relative_error(got, wanted) < TOLERANCE
    assert 0 < stops.sum() < 12
    assert torch.equal(solves.stops(ours.stop_head.hidden(got), ours.stop_head.margin), stops)


@pytest.mark.parametrize(("steps", "guidance"), [(10, 2.0), (2, 0.5), (49, 1.0)])
def test_dit_and_solver(pair, steps, guidance, monkeypatch):
    ours, theirs = pair
    lm_outputs, previous, x = torch.randn(1, 4096), torch.randn(1, 4, 64), torch.randn(1, 4, 64)
    scaffold, residual = lm_outputs.chunk(2, 1)
    mu = torch.cat((theirs.lm_to_dit_proj(scaffold), theirs.res_to_dit_proj(residual)), 1)
    monkeypatch.setattr(torch, "randn", lambda *args, **kwargs: x.mT.clone())
    wanted = theirs.feat_decoder(mu, steps, 4, previous.mT, cfg_value=guidance).mT

    context, step = ours.dit.new_context(1), torch.tensor([flow.first_step(steps)])
    ours.dit.condition(context, lm_outputs, previous)
    for _ in range(flow.dit_calls(steps) + 1):  # a call too many must change nothing
        ours.dit.advance(context, x, torch.tensor([guidance]), step, torch.empty_like(x))

    assert relative_error(x, wanted) < TOLERANCE


@pytest.mark.parametrize("run", [1, 2, 64])
def test_vae_encoder_gives_the_same_in_runs_of_any_length(pair, run, monkeypatch):
    ours, theirs = pair
    monkeypatch.setattr(vae, "ENCODER_RUN", run)
    clip = 0.3 * torch.randn(3 * 2560)
    wanted = theirs.audio_vae.encode(clip[None], 16_000)[0].T.reshape(3, 256)
    assert relative_error(ours.vae_encoder(clip), wanted) < TOLERANCE


def test_clips_are_encoded_in_fp32_whatever_the_other_networks_use(pair, tensors):
    exact, theirs = pair
    checkpoint = Checkpoint((tensors[0] | tensors[1]).items(), torch.device("cpu"))
    halves = Precision(torch.bfloat16), torch.float16
    ours = Networks(checkpoint, exact.config, [causal_attention] * 4, 64, *halves)
    clip = 0.3 * torch.randn(2560)
    wanted = theirs.audio_vae.encode(clip[None], 16_000)[0].T.reshape(1, 256)
    assert relative_error(ours.vae_encoder(clip), wanted) < TOLERANCE


def test_streamed_vae_decoder_equals_a_one_shot_decode(pair):
    ours, theirs = pair
    decoder, patches = ours.vae_decoder, torch.randn(7, 256)
    wanted = theirs.audio_vae.decode(patches.view(1, -1, 64).mT).view(7, -1)

    def stream(part):
        state, slot = decoder.new_state(2), torch.tensor([1])
        return torch.cat(
            [decoder(p[None], state, slot, torch.tensor([i])) for i, p in enumerate(part)]
        )

    assert relative_error(stream(patches), wanted) < TOLERANCE
    # Hearing the last `reach` patches again rebuilds the state.
    assert decoder.reach == 5
    assert relative_error(stream(patches[1:])[-1], wanted[-1]) < TOLERANCE
