"""OpenAI's voice names, each with the description and seed that its speaker is designed from."""

from typing import NamedTuple


class Recipe(NamedTuple):
    description: str
    seed: int


# What a designed voice says in its clip, unless its owner chooses.
SAMPLE_TEXT = "Hello! This summer, the river runs through a green forest to the blue ocean."

RECIPES = {
    "alloy": Recipe("A woman in her thirties with an even, neutral, clear voice", 101),
    "ash": Recipe("A man in his thirties with a relaxed, slightly husky voice", 102),
    "ballad": Recipe("A young man with a gentle, melodic voice and a British accent", 103),
    "cedar": Recipe("A middle-aged man with a warm, steady, low voice", 104),
    "coral": Recipe("A young woman with a bright, friendly, lively voice", 105),
    "echo": Recipe("A young man with a smooth, calm, clear voice", 106),
    "fable": Recipe("A storyteller with a light, expressive voice and a British accent", 107),
    "marin": Recipe("A young woman with a fresh, natural, conversational voice", 108),
    "nova": Recipe("A young woman with a crisp, confident, energetic voice", 109),
    "onyx": Recipe("An older man with a very deep, resonant, serious voice", 110),
    "sage": Recipe("A middle-aged woman with a soft, thoughtful, unhurried voice", 111),
    "shimmer": Recipe("A woman with a warm, airy, soothing voice", 112),
    "verse": Recipe("A man in his twenties with an animated, upbeat voice", 113),
}
