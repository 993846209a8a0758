from benchmarks.compare import measure_peer


def test_a_peer_that_fails_is_recorded_and_does_not_end_the_run(tmp_path):
    assert list(measure_peer(str(tmp_path))) == [{"failed": "The peer ended without an answer."}]
