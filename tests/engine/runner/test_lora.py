"""One adapter merged at start, and three more that share two slots, against `voxcpm` in fp32."""

import shutil
from unittest import mock

import pytest
from vllm.lora.request import LoRARequest

from benchmarks.random_adapter import write_adapter
from tests.engine.driver import assert_same
from tests.support.device import HAS_GPU, relative_error
from tests.support.engines import latents_of, start_engine
from tests.support.lora import adapt, stack
from tests.support.oracle import Oracle
from tests.support.tiny import TINY
from vllm_voxtalker import SynthesisError, audio_of, make_params, make_prompt, narrate
from vllm_voxtalker.kernels.matrix import LowRank
from vllm_voxtalker.model.lora import ATTENTION, IN_EVERY_LAYER

pytestmark = pytest.mark.slow

TEXT = "Red tiger."
PATCHES = 4
PARAMS = make_params(seed=3, max_new_tokens=PATCHES)


class UpdateCounter:
    """A worker extension that counts the adapters' matmuls."""

    def count_updates(self):
        self.counting = mock.patch.object(LowRank, "add", autospec=True, side_effect=LowRank.add)
        self.add = self.counting.start()

    def updates(self):
        self.counting.stop()
        return self.add.call_count


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    everything = (*IN_EVERY_LAYER, "in_proj", "cond_proj", "out_proj", "linear_1", "linear_2")
    write_adapter(folder / "merged", TINY, 0, targets=everything)
    write_adapter(folder / "a", TINY, 1, rank=16)
    write_adapter(folder / "b", TINY, 2, rank=3, targets=ATTENTION)
    write_adapter(folder / "c", TINY, 3, targets=("up_proj", "k_proj"))
    return folder


@pytest.fixture(scope="module")
def adapters(folder):
    named = {name: LoRARequest(name, i, str(folder / name)) for i, name in enumerate("abc", 1)}
    return {None: None} | named


@pytest.fixture(scope="module")
def oracles(folder):
    merged = folder / "merged"
    folders = {name: stack(folder / f"with-{name}", merged, folder / name) for name in "abc"}
    return {name: adapt(Oracle(TINY), each) for name, each in ({None: merged} | folders).items()}


@pytest.fixture(scope="module")
def adapted(folder):
    options = {
        "dtype": "float32",
        "max_num_seqs": 6,
        "max_num_batched_tokens": 48,
        "block_size": 16,
        "tensor_parallel_size": 1 if HAS_GPU else 2,
        "enable_lora": True,
        "max_loras": 2,
        "worker_extension_cls": f"{__name__}.UpdateCounter",
        "additional_config": {"voxtalker": {"merge_lora": str(folder / "merged")}},
    }
    with start_engine(TINY, **options) as engine:
        yield engine


def assert_is(output, take):
    assert_same((latents_of(output), audio_of(output).samples), take[1:])


def test_a_merged_adapter_agrees_with_the_reference(adapted, oracles, oracle):
    (output,) = adapted.generate(TEXT, PARAMS)
    assert_is(output, oracles[None].say(TEXT, 3, max_len=PATCHES))
    assert relative_error(latents_of(output), oracle.say(TEXT, 3, max_len=PATCHES).latents) > 0.01


def test_adapters_mix_in_a_batch_and_share_no_cache(adapted, adapters, oracles, clips):
    prompt = make_prompt(TEXT, ref_audio=clips["low"])
    names = [None, "a", "b", "c", "b", "a", None]
    # Unequal flow steps make the solver reorder its rows.
    steps = [4, 6, 10, 10, 4, 10, 10]
    # So "c" gets the slot of "b" while "a", which was loaded first, is still speaking.
    lengths = [3, 7, 1, 3, 1, 3, 3]
    params = [
        make_params(seed=3, max_new_tokens=length, inference_timesteps=count)
        for length, count in zip(lengths, steps, strict=True)
    ]
    outputs = adapted.generate([prompt] * 7, params, lora_request=[adapters[n] for n in names])
    for output, name, length, count in zip(outputs, names, lengths, steps, strict=True):
        options = {"max_len": length, "inference_timesteps": count}
        assert_is(output, oracles[name].say(TEXT, 3, clips["low"], **options))
    assert [output.num_cached_tokens > 0 for output in outputs] == [False] * 4 + [True] * 3
    assert relative_error(latents_of(outputs[5]), latents_of(outputs[6])) > 0.01


def test_a_batch_with_one_adapter_has_it_merged_anew_when_its_slot_changes_hands(
    adapted, adapters, oracles
):
    params = make_params(seed=3, max_new_tokens=1)
    # "b" is never merged, as it shares its batch, and "c" then gets the slot of "a".
    for names in (["a"], ["b", None], ["c"], [None]):
        chosen = [adapters[name] for name in names]
        outputs = adapted.generate([TEXT] * len(names), params, lora_request=chosen)
        assert_is(outputs[0], oracles[names[0]].say(TEXT, 3, max_len=1))


@pytest.mark.skipif(HAS_GPU, reason="a graph's replay calls no Python")
def test_a_batch_with_no_adapter_does_none_of_their_work(adapted, adapters):
    counts = []
    for name in ("a", None):
        adapted.collective_rpc("count_updates")
        adapted.generate(TEXT, make_params(max_new_tokens=2), lora_request=adapters[name])
        counts.append(max(adapted.collective_rpc("updates")))
    assert counts[0] > counts[1] == 0


def test_narrate_takes_an_adapter(adapted, adapters, oracles):
    speech = narrate(adapted, "Red.", seed=1, lora_request=adapters["b"])
    assert relative_error(speech.samples, oracles["b"].say("Red.", 1).samples) < 1e-3


def test_an_adapter_that_cannot_be_loaded_fails_its_request_alone(adapted, oracles, tmp_path):
    missing = LoRARequest("missing", 9, str(tmp_path))
    bad, good = adapted.generate([TEXT] * 2, PARAMS, lora_request=[missing, None])
    with pytest.raises(SynthesisError, match="its LoRA can't be loaded"):
        audio_of(bad)
    assert_is(good, oracles[None].say(TEXT, 3, max_len=PATCHES))
    with pytest.raises(Exception, match=r"Could not read .*lora_config\.json"):
        narrate(adapted, TEXT, lora_request=missing)


def test_a_name_and_an_id_never_come_to_mean_other_weights(adapted, folder, tmp_path):
    add_lora = adapted.llm_engine.add_lora
    path = str(shutil.copytree(folder / "b", tmp_path / "d"))
    assert add_lora(LoRARequest("d", 20, path))
    assert add_lora(LoRARequest("d", 21, path))
    with pytest.raises(Exception, match="give it a new name and id"):
        add_lora(LoRARequest("e", 21, path, load_inplace=True))
    assert add_lora(LoRARequest("d", 20, path))  # no shard's refusal is left over
    shutil.copytree(folder / "c", path, dirs_exist_ok=True)
    with pytest.raises(Exception, match="has changed since it was loaded"):
        add_lora(LoRARequest("d", 22, path))
    with pytest.raises(Exception, match="has changed since it was loaded"):
        add_lora(LoRARequest("d", 20, path, load_inplace=True))
    assert {20, 21, 22}.intersection(adapted.llm_engine.list_loras()) == {20, 21}


def test_with_no_adapter_configured_nothing_is_added(llm, state, adapters):
    assert state.model.networks.bank.lay_out({}) == []
    with pytest.raises(ValueError, match="--enable-lora"):
        llm.llm_engine.add_lora(adapters["a"])
