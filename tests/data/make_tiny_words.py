"""Writes tiny-words.npz, the judge's templates. It needs espeak-ng and the recipe's packages.

python -m tests.data.make_tiny_words
"""

import sys

import numpy as np

from tests.support import tiny

if __name__ == "__main__":
    sys.path.insert(0, str(tiny.DATA / "tiny-recipe"))
    import data
    import spec

    clips = data.Clips.synthesise()
    templates = {
        f"{voice.name} {word}": tiny.spectra(clips.say([w], v)).astype(np.float16)
        for v, voice in enumerate(spec.VOICES)
        for w, word in enumerate(spec.WORDS)
    }
    np.savez_compressed(tiny.TEMPLATES, **templates)
