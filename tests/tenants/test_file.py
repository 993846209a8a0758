"""Reading the tenants file, good or bad."""

import random

import pytest
import yaml

from vllm_voxtalker.tenants.file import TenantsFileError, parse_tenants, still_listed
from vllm_voxtalker.tenants.tenant import Tenant

FILE = """\
acme: {keys: [key-1, key-2], max_open_requests: 64, max_voices: 100}
other: {keys: [key-3]}
"""
ACME, OTHER = Tenant("acme", 64, 100), Tenant("other")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_people_save_it(encoding, newline):
    data = FILE.replace("\n", newline).encode(encoding)
    assert parse_tenants(data) == {ACME: {"key-1", "key-2"}, OTHER: {"key-3"}}


def test_names_and_keys_are_taken_as_written():
    found = parse_tenants(b"no: {keys: [007, 1e3, true, 12:30], max_voices: null}")
    assert found == {Tenant("no"): {"007", "1e3", "true", "12:30"}}


def test_limits_can_be_merged_in():
    data = b"a: &a {keys: [k], max_voices: 2}\nb: &b {<<: *a, keys: [l]}\nc: {<<: *b, keys: [m]}"
    assert parse_tenants(data) == {Tenant(name, None, 2): {key} for name, key in ("ak", "bl", "cm")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# SECRET", "empty"),
        ("SECRET", "line 1, expected a mapping"),
        ("SECRET: acme", "line 1, expected a mapping"),
        ("a: [SECRET]", "expected a mapping"),
        ("a: {keys: [SECRET}", "line 1, column 18 is not valid YAML"),
        ("a:\n\tkeys: [SECRET]", "line 2, column 1 is not valid YAML, and a tab"),
        ("a: {keys: [k]}\nb:\xa0[SECRET]\nc: {}", "a no-break space"),
        ("```yaml\na: {keys: [SECRET]}", "a Markdown fence"),
        ("a: {keys: [*SECRET]}", "not valid YAML"),
        ("a: {keys: [SECRET\0]}", "not plain text"),
        ("a: {keys: SECRET}", "a needs a list of keys"),
        ("a: {max_voices: 1}", "a needs a list of keys"),
        ("a: {keys: k, SECRET}", "the field is not"),
        ("a: {keys: [SECRET], max_voice: 1}", "'max_voice' is not"),
        ("a: {keys: [SECRET], max_voices: -1}", "max_voices must be"),
        ("a: {keys: [k], max_voices: [SECRET]}", "max_voices must be"),
        ("a: {keys: [SECRET], max_open_requests: 0}", "max_open_requests must be"),
        ("a: {keys: [SECRET], max_characters_per_minute: 0}", "per_minute must be"),
        ("a: {keys: [k], adapters: SECRET}", "adapters must be a list"),
        ("a: {keys: [k], adapters: [[SECRET]]}", "adapters must be a list"),
        ("default: {keys: [SECRET], adapters: [ann]}", "has every adapter"),
        ("a: {keys: [k], <<: {[SECRET]: 1}}", "not text"),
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
        good = parse_tenants(text.encode())
        assert good == {
            Tenant(name, None, fields["max_voices"]): set(fields["keys"])
            for name, fields in tenants.items()
        }
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(text) + 1)
            text = text[:place] + rng.choice([*"{}[]:,-&*!?'\"\n\t <", ""]) + text[place + 1 :]
        try:
            parse_tenants(text.encode())
        except TenantsFileError as error:
            assert "CRET" not in str(error), text
            for tenant, keys in still_listed(text.encode(), good).items():
                assert keys <= good[tenant] and all(key in text for key in keys), text


GOOD = parse_tenants(b"a: {keys: [k-1, k-10, 'k,3'], adapters: [ann, bob]}\nb: {keys: [k-2]}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "left"),
    [
        # Not YAML
        ("a: {keys: [k-10, 'k,3', new}\nb: {keys: [k-2]}", "a=k,3 a=k-10 b=k-2"),
        ("a: {keys: [k-10, 'k,30'}  # k-1\r\n#b: {keys: [k-2]}", "a=k-10"),
        ('a:\n\tkeys:\n\t- k-1\nb: {keys: [k-2, "\\U99999999"]}', "a=k-1 b=k-2"),
        ('b: {keys: [k-2, "\\U99999999"]}', "b=k-2"),
        ("", ""),
        # YAML, with another mistake
        ("a: {keys: [k-1], max_voice: 1}\nb: {keys: [k-2, new]}", "a=k-1 b=k-2"),
        ("a: {keys: [k-1], revoked: [k-10]}\nb: {keys: []}", "a=k-1"),
        ("a: {keys: [k-1 k-10]}\nb: {key: [k-2]}", "a=k-1 a=k-10 b=k-2"),
        ("a: {key: [k-1]}\nb: {keys: [k-2, k-1]}", "b=k-2"),
        ("a: {keys: [k-1]}\nb: {keys: [k-2, k-1]}", "a=k-1 b=k-2"),
        ("a: {keys: [k-1]}\nc!: {keys: [k-2]}", "a=k-1"),
    ],
)
def test_a_bad_file_takes_keys_away_and_gives_none(text, left, encoding):
    with pytest.raises(TenantsFileError):
        parse_tenants(data := text.encode(encoding))
    found = still_listed(data, GOOD).items()
    assert sorted(f"{t.name}={key}" for t, keys in found for key in keys) == left.split()


@pytest.mark.parametrize("mistake", ["", ", x: 1}\nb: {keys: [k-2], adapters: [bob]}"])
def test_a_bad_file_takes_adapters_away_too(mistake):
    text = "a: {keys: [k-1], adapters: [ann, new]" + mistake
    assert Tenant("a", adapters=frozenset({"ann"})) in still_listed(text.encode(), GOOD)
