"""WAV files of 16-bit samples, as arrays of floats between -1 and 1."""

import wave
from pathlib import Path

import numpy as np

_FULL_SCALE = 2**15 - 1


def write(path: Path, samples: np.ndarray, rate: int) -> None:
    with path.open("wb") as file, wave.open(file) as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes((samples.clip(-1, 1) * _FULL_SCALE).astype("<i2").tobytes())


def read(path: Path, rate: int) -> np.ndarray:
    """The mean of the channels, at this many samples a second."""
    with wave.open(str(path)) as sound:
        if sound.getsampwidth() != 2 or not sound.getnframes():
            raise wave.Error("it needs samples, of 16 bits each")
        frames = np.frombuffer(sound.readframes(sound.getnframes()), "<i2").reshape(-1, sound.getnchannels())
        count = max(1, round(len(frames) * rate / sound.getframerate()))
    # Cutting the spectrum resamples without aliasing.
    resampled = np.fft.irfft(np.fft.rfft(frames.mean(axis=1)), count) * count / len(frames)
    return (resampled / _FULL_SCALE).astype(np.float32)
