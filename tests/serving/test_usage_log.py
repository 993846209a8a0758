import json
import logging
import multiprocessing
import os
import signal
import stat
import time

import pytest
from prometheus_client import REGISTRY

from tests.client.running import no_file_over
from tests.entrypoints.api import wait_for
from tests.serving.requests import request_for
from tests.support.metrics import by_name
from tests.support.usage import records_in
from vllm_voxtalker.serving import usage_log
from vllm_voxtalker.serving.usage_log import UsageLog


def add(log, ids):
    for id in ids:
        (request := request_for(tenant="acme")).caller.request_id = str(id)
        log.add(request)


def ids_in(folder):
    return sorted(int(record["id"]) for record in records_in(folder))


def failures():
    return by_name(REGISTRY.collect())["usage_write_failures_total"]


@pytest.fixture
def logged(monkeypatch, caplog):
    monkeypatch.setattr(usage_log, "logger", logging.getLogger("test"))
    return caplog


def test_servers_share_a_private_folder_and_a_stop_loses_nothing(tmp_path):
    logs = [UsageLog(tmp_path / "usage", "base") for _ in range(3)]
    for first, log in enumerate(logs):
        add(log, range(first, 7500, 3))
        log.close()
    assert ids_in(tmp_path / "usage") == list(range(7500))
    assert not any(path.stat().st_mode & stat.S_IRWXO for path in tmp_path.rglob("*"))


def test_a_kill_loses_no_record_that_is_a_second_old(tmp_path):
    def serve():
        add(UsageLog(tmp_path, "base"), range(5))
        time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)

    (process := multiprocessing.get_context("fork").Process(target=serve)).start()
    process.join()
    assert ids_in(tmp_path) == list(range(5))


def test_records_wait_out_a_full_disk_and_none_is_torn_or_repeated(tmp_path, logged):
    log, before = UsageLog(tmp_path, "base"), failures()
    with no_file_over(1000):
        add(log, range(20))
        wait_for(lambda: failures() >= before + 2)
    log.close()
    assert ids_in(tmp_path) == list(range(20))
    assert logged.text.count("can't be written: File too large") == 1


def test_what_can_be_neither_written_nor_kept_goes_to_the_log(tmp_path, logged, monkeypatch):
    monkeypatch.setattr(usage_log, "MOST_WAITING", 3)
    log = UsageLog(tmp_path, "base")
    with no_file_over(10):
        add(log, range(5))
        log.close()
    lines = [record.args[0] for record in logged.records if "is not in" in record.msg]
    assert [json.loads(line)["id"] for line in lines] == list("34012")


def test_a_folder_that_could_never_be_written_stops_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match=r"usage_folder .* can't be used: Not a directory"):
        UsageLog(tmp_path / "file" / "usage", "base")
