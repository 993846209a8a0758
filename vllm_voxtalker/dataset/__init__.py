"""`voxtalker dataset`: a table of texts to a folder of speech, on Ray Data."""

from typing import Literal

# Those whose files say how long they are, and which Hugging Face's `audiofolder` loads.
FileFormat = Literal["wav", "flac", "mp3", "opus"]
