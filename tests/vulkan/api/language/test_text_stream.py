"""Streamed text, against the tokenizer's decoding of the whole."""

import random

import pytest
import tokenizers

from targets.vulkan.api.language.gguf_file.vocabulary import read_tokenizer
from targets.vulkan.api.language.text_stream import TextStream
from targets.vulkan.api.language.tokenizer import Tokenizer
from tests.vulkan.api.language.conftest import byte_tokenizer

_PIECES = ["<unk>", "<s>", "<0xC3>", "<0xA9>", "<0x0A>", "▁", "a", "▁a"]


def sentencepiece():
    given = dict(model="llama", tokens=_PIECES, scores=[0] * 8, token_type=[2, 3, 6, 6, 6, 1, 1, 1])
    return read_tokenizer({f"tokenizer.ggml.{key}": value for key, value in given.items()}, "it")


def streamed(tokenizer, prompt, answer):
    stream = TextStream(tokenizer, prompt)
    return [*map(stream.feed, answer), stream.rest()]


@pytest.mark.parametrize("kind", ["bytes", "sentencepiece"])
def test_the_pieces_add_up_to_the_decoded_answer(kind):
    if kind == "bytes":
        tokenizer = Tokenizer(byte_tokenizer().backend_tokenizer, None)
        characters = [*(tokenizer.encode(text, False) for text in ("a", " ", "é", "日", "<end>")), [130]]
    else:
        tokenizer, characters = sentencepiece(), [[1], [2, 3], [4], [5], [6], [7]]
    generator, decode = random.Random(0), tokenizer.backend.decode
    for _ in range(200):
        prompt = tokenizer.encode(generator.choice(["a", "a\n", "a \ufffd"]), False)
        answer = sum(generator.choices(characters, k=6), [])
        expected = decode(prompt + answer).removeprefix(decode(prompt)).rstrip("\ufffd")
        assert "".join(streamed(tokenizer, prompt, answer)) == expected


def test_a_stray_byte_spoils_no_text_before_it():
    assert streamed(sentencepiece(), [7], [4, 2, 7, 2, 3, 2]) == ["\n", "", "\ufffd a", "", "é", "", ""]


def test_the_whole_characters_of_a_last_token_are_kept():
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "aÃ": 1}, []))
    backend.decoder = tokenizers.decoders.ByteLevel()
    assert streamed(Tokenizer(backend, None), [0], [1]) == ["", "a"]
