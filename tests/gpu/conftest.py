import pytest
import torch

from benchmarks.random_checkpoint import write_checkpoint


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full-size")
    write_checkpoint(folder)
    torch.cuda.empty_cache()
    return folder
