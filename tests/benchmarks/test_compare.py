from benchmarks.compare import ask_peer, start_peer, update


def test_a_peer_that_fails_is_recorded_and_does_not_end_the_run(tmp_path):
    with start_peer(str(tmp_path)) as peer:
        answers = [ask_peer(peer), ask_peer(peer, 1)]
    assert answers == [{"failed": "The peer ended without an answer."}] * 2


def test_a_run_keeps_other_parts_figures_only_from_the_same_card():
    host = {"card": "H200", "versions": {}}
    earlier = host | {"default": {"calls": 1, "clients": 1}, "fp8": {"failed": "no"}, "book": {}}
    measured = host | {"default": {"clients": 2}, "fp8": {"clients": 3}}
    kept = {"default": {"calls": 1, "clients": 2}, "book": {}}
    assert update(earlier, measured) == measured | kept
    assert update(earlier | {"card": "H100"}, measured) == measured
