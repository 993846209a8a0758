"""The worker on a CPU. Importing this patches `torch.cuda`, so a GPU process never may."""

from vllm.v1.worker.cpu_worker import CPUWorker  # isort: skip

from vllm_voxtalker.engine.runner.worker import SpeechWorker


class CpuSpeechWorker(SpeechWorker, CPUWorker):
    pass
