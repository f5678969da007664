import re

import pytest
from typer.testing import CliRunner

from targets import vulkan
from targets.vulkan.api.language.stop_strings import StopStrings
from targets.vulkan.tools.cli import app
from targets.vulkan.tools.cli.display import escaped
from tests.vulkan.api.language.conftest import greedy

pytestmark = [pytest.mark.device, pytest.mark.one_driver]


def message(role, content):
    return {"role": role, "content": content}


def templated(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def test_each_turn_reuses_the_cache_and_matches_transformers(checkpoint):
    folder, reference, tokenizer = checkpoint("llama")
    model, messages, earlier = vulkan.LanguageModel(folder), [message("system", "Be brief.")], []
    for question in ("Hello", "Où?", "Why?"):
        messages.append(message("user", question))
        generation = model.generate(messages, 8)
        answer = "".join(generation)
        assert generation.tokens == greedy(reference, templated(tokenizer, messages), 8)
        assert generation.reused_tokens >= len(earlier)
        earlier = generation.prompt_tokens
        messages.append(message("assistant", answer))
    for prompt, reused in [("abcdef", 0), ("abcdef", 5), ("abXdef", 2), ("ab", 1)]:
        list(generation := model.generate(prompt, 4, chat=False))
        assert generation.tokens == greedy(reference, tokenizer.encode(prompt), 4)
        assert generation.reused_tokens == reused


def test_an_answer_ends_before_a_stop_string(checkpoint):
    folder, reference, tokenizer = checkpoint("llama")
    model = vulkan.LanguageModel(folder)
    text = tokenizer.decode(greedy(reference, tokenizer.encode("Hello"), 40))
    stop = re.findall("[ -~]{2}", text)[0]
    generation = model.generate("Hello", 40, chat=False, stop=["never", stop])
    assert "".join(generation) == text[: text.index(stop)] and generation.stop_reason == "stop"
    assert tokenizer.decode(generation.tokens).endswith(stop)


@pytest.mark.parametrize(
    ("pieces", "passed", "found"),
    [
        (["a\n", "\nb"], ["a", ""], True),
        (["a\n", "b\n"], ["a", "\nb\n"], False),
        (["EEN", "D\n\n"], ["E", ""], True),
    ],
)
def test_text_is_held_back_only_while_it_may_start_a_stop_string(pieces, passed, found):
    stops = StopStrings(["\n\n", "END"])
    assert [stops.feed(piece, piece is pieces[-1]) for piece in pieces] == passed
    assert stops.found == found


@pytest.mark.parametrize(
    ("kind", "arguments", "error"),
    [
        ("llama", {"prompt": []}, r"The prompt is \[\]"),
        ("llama", {"prompt": ["Hello"]}, "Message 0 needs"),
        ("llama", {"prompt": [message("user", "a"), {"role": "user"}]}, "Message 1 needs"),
        ("llama", {"prompt": [message("user", "a")], "chat": False}, "turned off"),
        ("llama", {"prompt": "\udcff"}, "not valid Unicode"),
        ("llama", {"prompt": "a", "stop": [""]}, "Cannot stop at"),
        ("llama", {"prompt": "a", "max_tokens": None}, "max_tokens is None"),
        ("llama", {"prompt": "a", "max_tokens": 0}, "max_tokens is 0"),
        ("gpt2", {"prompt": [message("user", "a")]}, "no chat template"),
    ],
)
def test_a_bad_request_is_named(checkpoint, kind, arguments, error):
    with pytest.raises(vulkan.InputError, match=error):
        vulkan.LanguageModel(checkpoint(kind)[0]).generate(**arguments)


def test_the_command_chats_without_a_prompt(checkpoint):
    folder = checkpoint("llama")[0]
    model, opening = vulkan.LanguageModel(folder), [message("system", "Hm."), message("user", "Hello")]
    first = "".join(model.generate(opening, 9))
    second = "".join(model.generate([*opening, message("assistant", first), message("user", "More")], 9))
    arguments = ["generate", str(folder), "--system", "Hm.", "--max-tokens", "9"]
    typed = b"\xff\n%s\nHello\n\n%s\nMore\n/clear\nHello\n" % (b"a" * 400, b"a" * 400)
    result = CliRunner().invoke(app, arguments, input=typed, catch_exceptions=False)
    assert result.stdout == escaped(f"{first}\n{second}\n{first}\n")
    assert result.stderr.count("The message was dropped") == 3
    with pytest.raises(vulkan.InputError, match="temperature -1"):
        CliRunner().invoke(app, [*arguments, "--temperature", "-1"], input="", catch_exceptions=False)
    with pytest.raises(vulkan.InputError, match="cannot chat"):
        CliRunner().invoke(app, ["generate", str(checkpoint("gpt2")[0])], catch_exceptions=False)
