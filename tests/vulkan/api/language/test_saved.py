"""A language model as one file: from Python without the compiler, and from C."""

import json
import subprocess

import pytest
from typer.testing import CliRunner

from targets import vulkan
from targets.vulkan.plan.file import write_model
from targets.vulkan.runtime.model_file import ModelFile
from targets.vulkan.tools.cli import app
from tests.processes import ROOT, run_script
from tests.vulkan.api.language.conftest import greedy
from tests.vulkan.plan.released import RELEASED
from tests.vulkan.runtime.building import SOURCES, build_program, run

pytestmark = [pytest.mark.device, pytest.mark.one_driver]


@pytest.fixture
def saved(checkpoint, tmp_path):
    path = tmp_path / "modèle.rvk"
    CliRunner().invoke(
        app, ["generate", str(checkpoint("llama")[0]), "--save", str(path)], catch_exceptions=False
    )
    return path


def test_it_chats_without_the_compiler_or_the_checkpoint(checkpoint, saved, tmp_path):
    _, reference, tokenizer = checkpoint("llama")
    script = """
        import sys
        from targets import vulkan
        generation = vulkan.LanguageModel(sys.argv[1]).generate([{"role": "user", "content": "Hi"}], 12)
        list(generation)
        print([generation.prompt_tokens, generation.tokens])
    """
    hidden = ["tvm", "onnx", "safetensors", "gguf", "huggingface_hub"]
    prompt, tokens = json.loads(run_script(script, saved, folder=tmp_path, without=hidden))
    turn = tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}], add_generation_prompt=True)
    assert prompt == turn["input_ids"] and tokens == greedy(reference, prompt, 12)


def test_saving_it_again_loses_nothing(saved, tmp_path):
    vulkan.LanguageModel(saved, capacity=20).save(tmp_path / "again.rvk")
    vulkan.load(saved).save(tmp_path / "loaded.rvk")
    assert (
        (tmp_path / "again.rvk").read_bytes() == (tmp_path / "loaded.rvk").read_bytes() == saved.read_bytes()
    )


def test_what_the_file_cannot_do_is_named(saved):
    with pytest.raises(vulkan.InputError, match="was compiled as 'fp32'"):
        vulkan.LanguageModel(saved, "int4")
    with pytest.raises(vulkan.InputError, match="has 400 positions"):
        vulkan.LanguageModel(saved, capacity=401)
    with pytest.raises(vulkan.ModelError, match="no language model"):
        vulkan.LanguageModel(RELEASED / "version2.rvk")
    file = ModelFile.open(saved)
    for settings, message in [(b'{"version": 2}', "of version 2"), (b'{"version": 1}', "malformed")]:
        write_model(saved, file.entries(), file.attachments() | {"language.json": settings})
        with pytest.raises(vulkan.ModelError, match=message):
            vulkan.LanguageModel(saved)


def test_a_path_that_must_not_be_written_is_refused_before_compiling(checkpoint, tmp_path, monkeypatch):
    folder = checkpoint("llama")[0]
    monkeypatch.delattr(vulkan.LanguageModel, "_file")
    for path in (tmp_path, tmp_path / "missing" / "model.rvk", folder / "model.safetensors"):
        with pytest.raises(vulkan.InputError, match="folder that exists|would replace the checkpoint"):
            vulkan.LanguageModel(folder).save(path)


def test_the_example_in_c_decodes_from_token_ids(checkpoint, saved, tmp_path):
    program, prompt = (
        build_program(ROOT / "examples" / "c" / "generate.c", tmp_path),
        [*range(250), *range(40)],
    )
    assert list(map(int, run(program, saved, 15, *prompt).split())) == greedy(
        checkpoint("llama")[1], prompt, 15
    )
    for arguments in (["2", "257"], ["3", *"1" * 399]):
        result = subprocess.run([program, saved, *arguments], capture_output=True, text=True, timeout=60)
        assert result.returncode == 1 and "under 257, and positions under 400" in result.stderr


def test_queued_calls_and_attachments_from_c(saved, tmp_path):
    assert "checks passed" in run(build_program(SOURCES / "language_checks.c", tmp_path), saved)
