from vllm_voxtalker.audio.write.stream import Output
from vllm_voxtalker.engine.shared.params import SpeechArgs
from vllm_voxtalker.engine.shared.scheduling import patch_work
from vllm_voxtalker.serving.admission import Admission
from vllm_voxtalker.serving.counters import SharedNumbers
from vllm_voxtalker.serving.gpu_load import GpuLoad
from vllm_voxtalker.serving.request import Caller, Request, SayOptions, Sending
from vllm_voxtalker.serving.synthesizer import Synthesizer
from vllm_voxtalker.tenants.tenant import Tenant

PCM = Output("pcm", 48_000, 48_000, 1)
MP3 = PCM._replace(format="mp3")


def request_for(output=PCM, sending=Sending.STREAM, tenant=None, steps=10):
    caller = Caller(tenant=tenant and Tenant(tenant))
    options = SayOptions(seed=0, args=SpeechArgs(inference_timesteps=steps))
    return Request(caller, options, output, sending, None, 0, patch_work(steps))


def synthesizer_of(engine):
    numbers = SharedNumbers()
    return Synthesizer(engine, Admission(GpuLoad(numbers, 8, 1), None, numbers, 2, False))
