from benchmarks.regression import SCENARIOS, regressions


def figures(**changes):
    usual = {"audio_s_per_s": 100, "first_audio_ms_p50": 20, "dry_streams": 0}
    return dict.fromkeys(SCENARIOS, usual) | {"clients:32": usual | changes}


def test_noise_passes_and_each_kind_of_regression_is_named():
    assert not list(regressions(figures(), figures(audio_s_per_s=95, first_audio_ms_p50=24)))
    for name, value in {"audio_s_per_s": 85, "first_audio_ms_p50": 31, "dry_streams": 1}.items():
        (found,) = regressions(figures(), figures(**{name: value}))
        assert found.startswith(f"clients:32: {name} is {value}")
