"""Speak a sentence into a WAV file, with a piper voice as it is downloaded. It needs espeak-ng."""

import argparse
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from examples import wav
from targets import vulkan

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def phoneme_ids(text: str, language: str, ids: dict[str, list[int]]) -> np.ndarray:
    """The voice takes a start mark, each phoneme with a pad after it, and an end mark."""
    command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
    clauses = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True).stdout
    phonemes = ", ".join(filter(None, map(str.strip, clauses.splitlines()))) + "."
    marks = ["^", "_", *(mark for phoneme in phonemes if phoneme in ids for mark in (phoneme, "_")), "$"]
    return np.array([[number for mark in marks for number in ids[mark]]])


def speak(text: str, path: Path) -> None:
    settings = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_text("utf-8"))
    ids = phoneme_ids(text, settings["espeak"]["voice"], settings["phoneme_id_map"])
    scales = [settings["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]

    # The voice adds noise, which is drawn on the device, and its sound's length depends on that.
    model = vulkan.compile(hf_hub_download(VOICES, VOICE), seed=0)
    sound = model.run({"input": ids, "input_lengths": [ids.shape[1]], "scales": scales})["output"]
    wav.write(path, sound.ravel(), settings["audio"]["sample_rate"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m examples.speak", description=__doc__)
    parser.add_argument("text")
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    if not shutil.which("espeak-ng"):
        parser.error("espeak-ng was not found. Install it, as with `apt install espeak-ng`.")
    speak(arguments.text, arguments.file)
