"""Access tokens, with which a browser speaks in a key's name.

A token is its tenant's name and its expiry, signed with the key. Nothing is stored, so every server
that has the key takes the token, and no other does.
"""

import hmac
import math
import re
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from vllm_voxtalker.entrypoints.server.failures import UnknownKeyError
from vllm_voxtalker.tenants.file import NAME
from vllm_voxtalker.tenants.register import slow_hash
from vllm_voxtalker.threads import Threads

MOST_SECONDS = 3600

_TOKEN = re.compile(rf"(voxtalker\.({NAME.pattern})\.([0-9]{{1,12}}))\.([0-9a-f]{{32}})")
_HASHER = Threads("checking tokens", 1)
_secrets: dict[tuple[str, str], bytes] = {}  # by a tenant's name and one of its keys


class Grant(NamedTuple):
    key: str
    expires: int  # in Unix time


def is_token(text: str) -> bool:
    return bool(_TOKEN.fullmatch(text))


async def make_token(name: str, key: str, seconds: int) -> str:
    claim = f"voxtalker.{name}.{math.ceil(time.time()) + seconds}"
    return f"{claim}.{await _signature(claim, name, key)}"


async def read_token(token: str, keys_of: Callable[[str], Collection[str]]) -> Grant:
    """Raises `UnknownKeyError` unless one of its tenant's keys signed it, and it is still good."""
    if match := _TOKEN.fullmatch(token):
        claim, name, expires, signature = match.groups()
        if time.time() >= int(expires):
            raise UnknownKeyError("This token has expired. Get another.")
        for key in keys_of(name):
            if hmac.compare_digest(signature, await _signature(claim, name, key)):
                return Grant(key, int(expires))
    raise UnknownKeyError("This token is not known, or its key is revoked.")


async def _signature(claim: str, name: str, key: str) -> str:
    secret = _secrets.get((name, key)) or await _HASHER.run(_secret, name, key)
    return hmac.digest(secret, claim.encode(), "sha256").hex()[:32]


def _secret(name: str, key: str) -> bytes:
    """Strangers hold tokens, and could try guesses at a key against one: so each guess is slow."""
    if (name, key) not in _secrets:  # after a restart, a crowd may be waiting for the same one
        _secrets[name, key] = slow_hash(key, f"token {name}").encode()
    return _secrets[name, key]
