"""What one pass of Whisper says of a piece, before anything is decided."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

REACH = 6


class Evidence(NamedTuple):
    """Each has a row for each token of the text, and one for its end.

    Attributes:
        cold: Log-probabilities. Column `REACH` is that of the row's own token, and the columns
            around it are those of the text's earlier and later tokens in its place.
        prompted: The same, when Whisper has been shown the text beforehand.
        attention: How much each row looks at each frame of the window.
    """

    cold: NDArray[np.float32]
    prompted: NDArray[np.float32]
    attention: NDArray[np.float32]
