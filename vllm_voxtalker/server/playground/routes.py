"""GET /playground: the files in `playground/`, joined into one page that needs no key to load."""

import base64
import hashlib
import re
from importlib.resources import files

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

router = APIRouter()

# They become one module, so each comes after those that it imports, and their names must differ.
_SCRIPTS = (
    *("dom", "api", "wav", "player", "waveform", "recorder", "snippets"),
    *("speech_panel", "voice_panel", "request_panel", "main"),
)
_IMPORT = re.compile(r"^import [^;]+;\n", re.MULTILINE)


def _read(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _assemble() -> tuple[str, str]:
    """The page, and a policy under which it runs nothing else and reaches only its own server."""
    style = _read("style.css")
    script = "\n".join(_IMPORT.sub("", _read(f"{name}.js")) for name in _SCRIPTS)
    page = (
        _read("page.html")
        .replace('<link rel="stylesheet" href="style.css">', f"<style>{style}</style>")
        .replace('<script type="module" src="main.js">', f'<script type="module">{script}')
    )
    policy = (
        "default-src 'none'",
        f"script-src {_hash_source(script)}",
        f"style-src {_hash_source(style)}",
        "connect-src 'self'",
        "media-src blob:",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
    )
    return page, "; ".join(policy)


_PAGE, _POLICY = _assemble()
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


@router.get("/playground", include_in_schema=False)
async def show_playground() -> Response:
    return HTMLResponse(_PAGE, headers=_HEADERS)
