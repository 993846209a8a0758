"""Reading the file, and following it as it changes."""

import asyncio
import logging
import os
import random

import pytest
import yaml

from vllm_voxtalker.caller import Tenant
from vllm_voxtalker.server.tenants import keys as keys_module
from vllm_voxtalker.server.tenants.file import TenantsFileError, parse_tenants
from vllm_voxtalker.server.tenants.keys import Keys
from vllm_voxtalker.settings import Settings

FILE = """\
acme: {keys: [key-1, key-2], max_open_requests: 64, max_voices: 100}
other: {keys: [key-3]}
"""
ACME, OTHER = Tenant("acme", 64, 100), Tenant("other")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_people_save_it(encoding, newline):
    data = FILE.replace("\n", newline).encode(encoding)
    assert parse_tenants(data) == {"key-1": ACME, "key-2": ACME, "key-3": OTHER}


def test_names_and_keys_are_taken_as_written():
    found = parse_tenants(b"no: {keys: [007, 1e3, true, 12:30], max_voices: null}")
    assert found == dict.fromkeys(["007", "1e3", "true", "12:30"], Tenant("no"))


def test_limits_can_be_merged_in():
    data = b"a: &a {keys: [k], max_voices: 2}\nb: &b {<<: *a, keys: [l]}\nc: {<<: *b, keys: [m]}"
    assert parse_tenants(data) == {"k": Tenant("a", None, 2), "l": Tenant("b", None, 2)} | {
        "m": Tenant("c", None, 2)
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# SECRET", "empty"),
        ("SECRET", "line 1, expected a mapping"),
        ("SECRET: acme", "line 1, expected a mapping"),
        ("a: [SECRET]", "expected a mapping"),
        ("a: {keys: [SECRET}", "line 1, column 18 is not valid YAML"),
        ("a: {keys: [*SECRET]}", "not valid YAML"),
        ("a: {keys: [SECRET\0]}", "not plain text"),
        ("a: {keys: SECRET}", "a needs a list of keys"),
        ("a: {max_voices: 1}", "a needs a list of keys"),
        ("a: {keys: k, SECRET}", "the field is not"),
        ("a: {keys: [SECRET], max_voice: 1}", "'max_voice' is not"),
        ("a: {keys: [SECRET], max_voices: -1}", "max_voices must be"),
        ("a: {keys: [k], max_voices: [SECRET]}", "max_voices must be"),
        ("a: {keys: [SECRET], max_open_requests: 0}", "max_open_requests must be"),
        ("a: {keys: [SECRET one]}", "no spaces"),
        ("a: {keys: ['']}", "no spaces"),
        ("a: {keys: [null]}", "no spaces"),
        ("a: {keys: [[SECRET]]}", "no spaces"),
        ("a: {keys: [SECRET]}\nb: {keys: [SECRET]}", "line 2, b has a key that a has too"),
        ("a: {keys: [SECRET]}\na: {keys: [k]}", "line 2, a name is given twice"),
        ("a: {keys: [SECRET]}\nA: {keys: [k]}", "only in case"),
        ("../a: {keys: [SECRET]}", "a tenant's name"),
        ("..: {keys: [SECRET]}", "a tenant's name"),
        pytest.param("[" * 2000, "nested", id="deep"),
    ],
)
def test_a_bad_file_is_explained_without_its_keys(text, message):
    with pytest.raises(TenantsFileError, match=message) as error:
        parse_tenants(text.encode())
    assert "SECRET" not in str(error.value)


def test_any_file_is_read_as_yaml_reads_it_or_refused_without_a_key():
    rng = random.Random(0)
    for _ in range(500):
        tenants = {
            f"t{n}": {"keys": [f"SECRET{n}{k}" for k in range(rng.randrange(3))], "max_voices": n}
            for n in range(rng.randrange(4))
        }
        text = yaml.safe_dump(tenants, default_flow_style=rng.choice([True, False, None]))
        assert parse_tenants(text.encode()) == {
            key: Tenant(name, None, fields["max_voices"])
            for name, fields in tenants.items()
            for key in fields["keys"]
        }
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(text) + 1)
            text = text[:place] + rng.choice([*"{}[]:,-&*!?'\"\n\t <", ""]) + text[place + 1 :]
        try:
            parse_tenants(text.encode())
        except TenantsFileError as error:
            assert "CRET" not in str(error), text


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(keys_module, "_SETTLE_SECONDS", 0)
    path = tmp_path / "tenants.yaml"
    path.write_text(FILE)
    return path


def test_only_a_whole_key_is_known(file):
    keys = Keys(["operator", "key-3"], file)
    assert [keys.owner_of(key) for key in ("key-2", "key-3", "operator")] == [
        *(ACME, OTHER, Tenant("default"))
    ]
    assert not any(map(keys.owner_of, ("", "key-", "key-11", "KEY-1", "acme", "é")))


def test_a_bad_file_stops_a_start(file):
    with pytest.raises(ValueError, match="missing can't be used: no such file"):
        Keys([], file.with_name("missing"))
    file.write_text("acme: {}")
    with pytest.raises(ValueError, match=r"tenants\.yaml can't be used: on line 1"):
        Keys([], file)


def test_the_last_good_file_stays_and_each_fault_is_logged_once(file, monkeypatch, caplog):
    monkeypatch.setattr(keys_module, "logger", logging.getLogger("test"))
    keys, times = Keys([], file), file.stat()
    for spoil in (lambda: file.write_text(""), lambda: file.write_text("a: ["), file.unlink):
        spoil()
        asyncio.run(keys.reload())
        asyncio.run(keys.reload())
        assert keys.owner_of("key-1") == ACME
    assert caplog.text.count("The last good one stays") == 3
    file.write_text(FILE.replace("key-1", "key-9"))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    asyncio.run(keys.reload())
    assert (keys.owner_of("key-1"), keys.owner_of("key-9")) == (None, ACME)


def test_a_file_that_is_being_written_is_left_alone(file, monkeypatch):
    keys = Keys([], file)
    contents = iter([FILE.splitlines()[0].encode(), FILE.encode()])
    monkeypatch.setattr(keys_module, "_read", lambda _: next(contents))
    asyncio.run(keys.reload())
    assert keys.owner_of("key-3") == OTHER


def test_allowed_networks_need_tenants():
    with pytest.raises(ValueError, match="without a tenants_file"):
        Settings.from_additional_config({"voxtalker": {"allowed_clip_networks": ["127.0.0.1"]}})
