"""Reading `tenants_file`. Any text in a bad file may be a key, so errors give line numbers."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import yaml
from yaml.constructor import SafeConstructor
from yaml.reader import ReaderError

from vllm_voxtalker.tenants.tenant import OPERATOR, Tenant

# A name is also a folder's, a metric's label and a word in the log.
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_KEY = re.compile(r"[!-~]{1,4096}")
_NUMBER = re.compile(r"[0-9]{1,9}")
_LEAST = {"max_open_requests": 1, "max_characters_per_minute": 1, "max_voices": 0}
_NULL = "tag:yaml.org,2002:null"
_EXAMPLE = "`acme: {keys: [key-1, key-2]}`"
_STRAYS = ("\t", "a tab"), ("\xa0", "a no-break space"), ("```", "a Markdown fence")
_COMMENT = re.compile(r"(?<!\S)#.*")
_BETWEEN = r"""[\s,:[\]{}"']"""

Listing = dict[Tenant, frozenset[str]]  # each tenant's keys


class TenantsFileError(ValueError):
    """The message is a clause that holds no key."""


def parse_tenants(data: bytes) -> Listing:
    """Names and keys are taken as written: `007` and `no` are text."""
    with _yaml_errors():
        return _read_tenants(yaml.compose(data, yaml.SafeLoader))


def still_listed(data: bytes, listing: Listing) -> Listing:
    """What a bad file leaves of the last good one. It can take away, but it gives nothing."""
    text = _COMMENT.sub("", data.decode(json.detect_encoding(data), "replace"))
    words = set(re.split(_BETWEEN, text))
    lists = _readable_lists(data)

    def is_written(word: str) -> bool:
        if re.search(_BETWEEN, word):  # it was in quotes
            return bool(re.search(f"{_BETWEEN}{re.escape(word)}({_BETWEEN}|$)", text))
        return word in words

    def left_of(name: str, field: str, had: frozenset[str]) -> frozenset[str]:
        if name in lists:
            return had & lists[name][field]
        moved = (word for other in lists.values() for word in other[field])
        return frozenset(filter(is_written, had.difference(moved) if field == "keys" else had))

    left: Listing = {}
    for tenant, keys in listing.items():
        if tenant.name in lists or is_written(tenant.name):
            adapters = left_of(tenant.name, "adapters", tenant.adapters)
            left[replace(tenant, adapters=adapters)] = left_of(tenant.name, "keys", keys)
    return left


def _readable_lists(data: bytes) -> dict[str, dict[str, set[str]]]:
    """The keys and adapters of each entry that has a list of keys, whatever else is wrong."""
    lists: dict[str, dict[str, set[str]]] = {}
    with suppress(TenantsFileError), _yaml_errors():
        root = yaml.compose(data, yaml.SafeLoader)
        for name, entry in root.value if isinstance(root, yaml.MappingNode) else ():
            with suppress(TenantsFileError), _yaml_errors():
                fields = {field.value: value for field, value in _entries(entry)}
                if isinstance(fields.get("keys"), yaml.SequenceNode):
                    found = lists.setdefault(str(name.value), {"keys": set(), "adapters": set()})
                    for field in found.keys() & fields.keys():
                        found[field] |= _words_in(fields[field])
    return lists


def _words_in(node: yaml.Node) -> set[str]:
    """`[a b]`, which lacks a comma, still holds both."""
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    texts = [item.value for item in items if isinstance(item, yaml.ScalarNode)]
    return {word for text in texts for word in (text, *text.split())}


@contextmanager
def _yaml_errors() -> Iterator[None]:
    try:
        yield
    except TenantsFileError:
        raise
    except ReaderError:
        raise TenantsFileError("it is not plain text in UTF-8 or UTF-16") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}" if mark else "it"
        near = "".join(m.get_snippet() or "" for m in (error.context_mark, mark) if m)
        cause = "".join(f", and {name} is near it" for text, name in _STRAYS if text in near)
        raise TenantsFileError(f"{place} is not valid YAML{cause}") from None
    except RecursionError:
        raise TenantsFileError("it is nested too deeply") from None
    except (ValueError, OverflowError):
        raise TenantsFileError("an escape in it is not a character") from None


def _read_tenants(root: yaml.Node | None) -> Listing:
    if root is None:  # also what a reader sees while an editor saves
        raise TenantsFileError("it is empty; write {} for no tenants")
    listing: Listing = {}
    owners: dict[str, Tenant] = {}
    names = set()
    for name, fields in _entries(root):
        if not NAME.fullmatch(name.value):
            raise _error(
                name,
                "a tenant's name has 1 to 64 ASCII letters, digits, dots, hyphens and "
                "underscores, and opens with a letter or a digit",
            )
        if name.value.lower() in names:  # on some file systems they would share a folder
            raise _error(name, "two tenants' names differ only in case")
        names.add(name.value.lower())
        tenant, keys = _read_tenant(name, fields)
        for key in keys:
            if not (isinstance(key.value, str) and _KEY.fullmatch(key.value)) or key.tag == _NULL:
                raise _error(key, f"a key of {tenant.name} is not visible ASCII with no spaces")
            if (owner := owners.setdefault(key.value, tenant)) is not tenant:
                raise _error(key, f"{tenant.name} has a key that {owner.name} has too")
        listing[tenant] = frozenset(key.value for key in keys)
    return listing


def _read_tenant(name: yaml.Node, fields: yaml.Node) -> tuple[Tenant, list[yaml.Node]]:
    keys = None
    limits: dict[str, Any] = {}
    adapters: frozenset[str] = frozenset()
    for field, value in _entries(fields):
        if field.value == "keys":
            keys = value
        elif field.value == "adapters":
            if name.value == OPERATOR:
                raise _error(field, f"{OPERATOR} is the operator, and has every adapter")
            adapters = _read_adapters(value)
        elif field.value not in _LEAST:
            # In `{keys: key-1, key-2}` the second key reads as a field with no value.
            shown = f" {field.value!r}" if value.value else ""
            *others, last = "keys", "adapters", *_LEAST
            raise _error(field, f"the field{shown} is not {', '.join(others)} or {last}")
        elif value.tag != _NULL:
            limits[field.value] = _read_limit(field.value, value)
    if not isinstance(keys, yaml.SequenceNode):
        raise _error(keys or name, f"{name.value} needs a list of keys, as in {_EXAMPLE}")
    return Tenant(name.value, adapters=adapters, **limits), keys.value


def _read_adapters(node: yaml.Node) -> frozenset[str]:
    is_list = isinstance(node, yaml.SequenceNode) or node.tag == _NULL
    names = node.value if isinstance(node, yaml.SequenceNode) else []
    if not is_list or not all(isinstance(name, yaml.ScalarNode) for name in names):
        raise _error(node, "adapters must be a list of names, as in `adapters: [ann, bob]`")
    return frozenset(name.value for name in names)


def _read_limit(field: str, node: yaml.Node) -> int:
    with suppress(TypeError):
        if _NUMBER.fullmatch(node.value) and int(node.value) >= _LEAST[field]:
            return int(node.value)
    raise _error(node, f"{field} must be a whole number from {_LEAST[field]} to 999999999")


def _entries(node: yaml.Node) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    """A mapping's, with those that `<<` merges in. YAML would let a repeated name win unseen."""
    if not isinstance(node, yaml.MappingNode):
        raise _error(node, f"expected a mapping, as in {_EXAMPLE}")
    seen = set()
    for name, _ in node.value:
        if not isinstance(name, yaml.ScalarNode) or name.value in seen:
            raise _error(name, "a name is given twice, or is not text")
        seen.add(name.value)
    SafeConstructor().flatten_mapping(node)
    if not all(isinstance(name, yaml.ScalarNode) for name, _ in node.value):
        raise _error(node, "a name that is merged in is not text")
    node.value = list({name.value: (name, value) for name, value in node.value}.values())
    return iter(node.value)


def _error(node: yaml.Node, problem: str) -> TenantsFileError:
    return TenantsFileError(f"on line {node.start_mark.line + 1}, {problem}")
