"""Speak in the voice of a recording: python clone_voice.py me.wav "Hello world." hello.wav"""

import argparse
import base64
import sys
from pathlib import Path

import httpx

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("clip", type=Path, help="5 to 15 s of a speaker who has agreed to this")
parser.add_argument("text")
parser.add_argument("output", type=Path)
parser.add_argument("--transcript", help="what the clip says, for a closer likeness")
parser.add_argument("--seed", type=int)
parser.add_argument("--url", default="http://localhost:8000/v1")
parser.add_argument("--api-key", default="none")
args = parser.parse_args()

reply = httpx.post(
    f"{args.url}/audio/speech",
    headers={"Authorization": f"Bearer {args.api_key}"},
    json={
        "input": args.text,
        # The server tells the format from the content.
        "ref_audio": "data:;base64," + base64.b64encode(args.clip.read_bytes()).decode(),
        "ref_text": args.transcript,
        "clone_mode": "both" if args.transcript else "reference",
        "seed": args.seed,
        "response_format": "wav",
    },
    timeout=300,
)
if reply.is_error:
    sys.exit(reply.text)
args.output.write_bytes(reply.content)
