"""Transcribe up to 30 s of English from a WAV file, with Whisper from PyTorch. It needs transformers.

The spectrogram, the encoder and the decoder all run on the device.
"""

import argparse
import wave
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from examples import wav
from examples.seq2seq import Decoder
from targets import vulkan

CHECKPOINT = "openai/whisper-tiny"
RATE, SECONDS = 16_000, 30
_PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


class Listener(torch.nn.Module):
    """From samples, through a log-mel spectrogram of 30 s, to the encoder's states."""

    def __init__(self, encoder: Any, features: Any) -> None:
        super().__init__()
        self.encoder, self.width, self.hop = encoder, features.n_fft, features.hop_length
        self.register_buffer("filters", torch.from_numpy(features.mel_filters.T).float())
        self.register_buffer("window", torch.hann_window(self.width))

    def forward(self, samples: Any) -> Any:
        padded = torch.nn.functional.pad(samples, (0, RATE * SECONDS - samples.shape[0]))
        spectrum = torch.stft(padded, self.width, self.hop, window=self.window, return_complex=True)[:, :-1]
        levels = (self.filters @ spectrum.abs() ** 2).clamp(min=1e-10).log10()
        return self.encoder((torch.maximum(levels, levels.max() - 8)[None] + 4) / 4).last_hidden_state


def transcribe(samples: np.ndarray) -> str:
    processor = WhisperProcessor.from_pretrained(CHECKPOINT)
    model = WhisperForConditionalGeneration.from_pretrained(CHECKPOINT).eval()
    listener = Listener(model.get_encoder(), processor.feature_extractor)
    lengths = ({0: torch.export.Dim.DYNAMIC},)
    encoded = vulkan.compile(torch.export.export(listener, (torch.zeros(RATE),), dynamic_shapes=lengths))(
        samples
    )

    # This is the name under which transformers' exporter looks for it.
    model.lm_head = model.proj_out
    settings, prompt = model.generation_config, processor.tokenizer.convert_tokens_to_ids(_PROMPT)
    decoder = Decoder(model, model.config.max_target_positions)
    tokens = decoder.generate(encoded, prompt, settings.eos_token_id, settings.suppress_tokens)
    return processor.decode(tokens, skip_special_tokens=True).strip()


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m examples.transcribe", description=__doc__)
    parser.add_argument("file", type=Path)
    path = parser.parse_args().file
    try:
        sound = wav.read(path, RATE)
    except (OSError, EOFError, wave.Error) as error:
        parser.error(f"cannot read {path}: {error}. Give a WAV file of 16-bit samples.")
    if len(sound) > RATE * SECONDS:
        parser.error(f"{path} is longer than {SECONDS} s. Cut it into parts.")
    print(transcribe(sound))
