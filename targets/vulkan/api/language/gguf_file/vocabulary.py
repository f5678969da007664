"""GGUF's vocabulary and chat template, as a tokenizer of the `tokenizers` library."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from targets.vulkan.api.language.chat_template import ChatTemplate
from targets.vulkan.api.language.gguf_file.config import Metadata
from targets.vulkan.api.language.reading import damaged, optional
from targets.vulkan.api.language.tokenizer import Tokenizer
from targets.vulkan.errors import Error, UnsupportedError

_PREFIX = "tokenizer.ggml."
# GGUF's kinds of token.
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_SPECIAL_TOKENS = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}
# Many files name only one of the tokens that end a turn, and some do not mark them as control tokens.
_ENDS = {
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|end|>",
    "<|endoftext|>",
    "<end_of_turn>",
}
# Phi-3's other special tokens take the white space after them. GGUF has no key for that.
_PHI3_UNSTRIPPED = ("<unk>", "<s>", "<|endoftext|>")
_SPACE = "▁"

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORDS = [_CONTRACTION, _LEAD + r"\p{L}+"]
_CASED_WORDS = [f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"]
_DIGIT, _DIGITS = r"\p{N}", r"\p{N}{1,3}"
_SIGNS, _SIGNS_AND_SLASHES = r" ?[^\s\p{L}\p{N}]+[\r\n]*", r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
_SPACES = [r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"]
_LLAMA3 = ("llama3", "llama-v3", "llama-bpe")
_QWEN2 = ("qwen2", "deepseek-r1-qwen")
# By the name of a pre-tokenizer, the alternatives that split a text before spaces do. None is GPT-2's.
_SPLITS: dict[str, list[str] | None] = {
    **dict.fromkeys(("gpt-2", "smollm")),
    **dict.fromkeys((*_LLAMA3, "dbrx", "smaug-bpe"), [*_WORDS, _DIGITS, _SIGNS]),
    **dict.fromkeys(_QWEN2, [*_WORDS, _DIGIT, _SIGNS]),
    "tekken": [*_CASED_WORDS, _DIGIT, _SIGNS_AND_SLASHES],
    "gpt-4o": [*(f"{word}{_CONTRACTION}?" for word in _CASED_WORDS), _DIGITS, _SIGNS_AND_SLASHES],
}
# These take a word that is in the vocabulary whole, and start a text with a token unless the file says not.
_LIKE_LLAMA3 = (*_LLAMA3, "tekken")


def read_tokenizer(metadata: Metadata, path: Path) -> Tokenizer:
    tokens = metadata[_PREFIX + "tokens"]
    special = {
        name: tokens[number]
        for key, name in _SPECIAL_TOKENS.items()
        if (number := metadata.get(f"{_PREFIX}{key}_token_id")) is not None and number < len(tokens)
    }
    source = metadata.get("tokenizer.chat_template")
    template = ChatTemplate(source, special) if source else None
    builders = {"gpt2": _byte_level, "llama": _sentencepiece}
    model = _supported(builders, metadata[_PREFIX + "model"], "tokenizer")
    try:
        backend = builders[model](metadata)
    except (Error, KeyError):
        raise
    except Exception as error:  # the library raises no narrower class
        raise damaged(path, error) from error
    backend.add_tokens(_added_tokens(metadata))
    usually_starts = model == "llama" or metadata.get(_PREFIX + "pre") in _LIKE_LLAMA3
    if metadata.get(_PREFIX + "add_bos_token", usually_starts) and "bos_token" in special:
        start = {"id": "start", "ids": [metadata[_PREFIX + "bos_token_id"]], "tokens": [special["bos_token"]]}
        processors = optional("tokenizers").processors
        backend.post_processor = processors.TemplateProcessing("start $A", special_tokens=[start])
    return Tokenizer(backend, template)


def end_tokens(metadata: Metadata) -> list[int]:
    named = {metadata.get(f"{_PREFIX}{key}_token_id") for key in ("eos", "eot", "eom")}
    return sorted(number for number in named | set(_usual_ends(metadata).values()) if number is not None)


def _usual_ends(metadata: Metadata) -> dict[str, int]:
    return {text: number for number, text in enumerate(metadata[_PREFIX + "tokens"]) if text in _ENDS}


def _added_tokens(metadata: Metadata) -> list[Any]:
    """The tokens that are found in a text before it is split."""
    library = optional("tokenizers")
    special = _tokens_of(metadata, [_UNKNOWN, _CONTROL]) | _usual_ends(metadata)
    is_phi3 = metadata.get("general.architecture") == "phi3" and metadata[_PREFIX + "model"] == "llama"
    return [
        library.AddedToken(
            text, special=text in special, normalized=False, rstrip=is_phi3 and text not in _PHI3_UNSTRIPPED
        )
        for text in special | _tokens_of(metadata, [_USER_DEFINED])
    ]


def _supported(known: Any, name: str, what: str) -> str:
    if name not in known:
        raise UnsupportedError(
            f"The GGUF {what} {name!r} is not supported. Use the model's safetensors, or a file with one of: "
            f"{', '.join(known)}."
        )
    return name


def _vocabulary(metadata: Metadata) -> dict[str, int]:
    return {text: number for number, text in enumerate(metadata[_PREFIX + "tokens"])}


def _tokens_of(metadata: Metadata, kinds: Sequence[int]) -> dict[str, int]:
    pairs = zip(metadata[_PREFIX + "tokens"], metadata.get(_PREFIX + "token_type", ()), strict=False)
    return {text: number for number, (text, kind) in enumerate(pairs) if kind in kinds}


def _byte_level(metadata: Metadata) -> Any:
    library = optional("tokenizers")
    steps = library.pre_tokenizers
    name = _supported(_SPLITS, metadata.get(_PREFIX + "pre", ""), "pre-tokenizer")
    merges = [tuple(merge.split(" ", 1)) for merge in metadata.get(_PREFIX + "merges", ())]
    backend = library.Tokenizer(
        library.models.BPE(_vocabulary(metadata), merges, ignore_merges=name in _LIKE_LLAMA3)
    )
    first = [steps.Digits(individual_digits=True)] if name == "smollm" else []
    if alternatives := _SPLITS[name]:
        first = [steps.Split(library.Regex("|".join([*alternatives, *_SPACES])), "isolated")]
    backend.pre_tokenizer = steps.Sequence(
        [*first, steps.ByteLevel(add_prefix_space=False, use_regex=not alternatives)]
    )
    if name in _QWEN2:
        backend.normalizer = library.normalizers.NFC()
    backend.decoder = library.decoders.ByteLevel()
    return backend


def _sentencepiece(metadata: Metadata) -> Any:
    """SentencePiece's BPE, which has no list of merges: it joins the pair whose piece scores highest."""
    library = optional("tokenizers")
    vocabulary, scores = _vocabulary(metadata), metadata[_PREFIX + "scores"]
    pieces = sorted(
        _tokens_of(metadata, [_NORMAL]) or vocabulary, key=lambda piece: -scores[vocabulary[piece]]
    )
    cuts = ((piece[:i], piece[i:]) for piece in pieces for i in range(1, len(piece)))
    merges = [cut for cut in cuts if cut[0] in vocabulary and cut[1] in vocabulary]
    unknown = next(iter(_tokens_of(metadata, [_UNKNOWN])), None)
    backend = library.Tokenizer(library.models.BPE(vocabulary, merges, unk_token=unknown, byte_fallback=True))
    normalizers, decoders = library.normalizers, library.decoders
    has_prefix = metadata.get(_PREFIX + "add_space_prefix", True)
    backend.normalizer = normalizers.Sequence(
        [*[normalizers.Prepend(_SPACE)] * has_prefix, normalizers.Replace(" ", _SPACE)]
    )
    joining = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*joining, *[decoders.Strip(" ", left=1)] * has_prefix])
    return backend
