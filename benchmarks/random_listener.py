"""Writes a Whisper model's files with random weights, for timing where its own can't be had."""

import argparse
from pathlib import Path

import torch
from transformers import (
    GenerationConfig,
    WhisperConfig,
    WhisperForConditionalGeneration,
    WhisperProcessor,
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hub id, or a folder with all but the weights")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    model = WhisperForConditionalGeneration(WhisperConfig.from_pretrained(args.model))
    model.generation_config = GenerationConfig.from_pretrained(args.model)
    model.to(torch.float16).save_pretrained(args.folder)
    WhisperProcessor.from_pretrained(args.model).save_pretrained(args.folder)
