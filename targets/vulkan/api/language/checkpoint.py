"""A checkpoint in Hugging Face's layout: its settings, its tokenizer and its weights."""

from __future__ import annotations

import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from targets.vulkan.errors import InputError, ModelError, UnsupportedError
from targets.vulkan.plan.steps import numpy_dtype

_FILES = ["*.json", "model*.safetensors", "chat_template.jinja"]
_DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
# The settings of config.json that are read. Integers are sizes.
_SETTING_TYPES: dict[str, Any] = {
    **dict.fromkeys(("n_layer", "n_head", "n_embd", "n_positions", "hidden_size", "head_dim"), int),
    **dict.fromkeys(("num_hidden_layers", "num_attention_heads", "num_key_value_heads"), int),
    **dict.fromkeys(("max_position_embeddings", "sliding_window"), int),
    **dict.fromkeys(("layer_norm_epsilon", "rms_norm_eps", "rope_theta"), int | float),
    **dict.fromkeys(("model_type", "activation_function", "hidden_act"), str),
    **dict.fromkeys(("rope_scaling", "rope_parameters"), dict),
}


def optional(package: str) -> Any:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"Generating text needs {error.name}. Install the extra `llm`.") from error


class Checkpoint:
    def __init__(self, source: str | os.PathLike[str]) -> None:
        """Open a checkpoint. `source` is a folder, or else the name of a model on the hub."""
        self.folder = Path(source) if Path(source).is_dir() else _download(os.fspath(source))
        self.weight_files = sorted(self.folder.glob("model*.safetensors"))
        has_settings = all((self.folder / name).is_file() for name in ("config.json", "tokenizer.json"))
        if not self.weight_files or not has_settings:
            raise ModelError(
                f"{source} lacks config.json, tokenizer.json or model.safetensors. "
                "Save the model and its tokenizer there with save_pretrained."
            )
        self.config = _checked(self._settings("config.json"))
        tokenizers = optional("tokenizers")
        try:
            self.tokenizer = tokenizers.Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        except Exception as error:  # it raises no narrower class
            raise _damaged(self.folder / "tokenizer.json", error) from error
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        ends = (self.config | self._settings("generation_config.json")).get("eos_token_id")
        self.end_tokens = set(ends) if isinstance(ends, list) else {ends}

    @property
    def positions(self) -> int:
        """The longest text that the model was made for. Up to a sliding window, attention sees everything."""
        keys = ["n_positions", "max_position_embeddings"]
        keys += ["sliding_window"] if self.config.get("use_sliding_window", True) else []
        if not (limits := [self.config[key] for key in keys if key in self.config]):
            raise UnsupportedError(f"{self.folder} is no Llama-family or GPT-2 checkpoint. Use one of those.")
        return min(limits)

    def encode(self, prompt: str, chat: bool | None) -> list[int]:
        """The prompt's tokens.

        With `chat`, the prompt is a user's turn in the chat template. None means: if the checkpoint has a
        template.
        """
        settings, file = self._settings("tokenizer_config.json"), self.folder / "chat_template.jinja"
        try:
            template = file.read_text(encoding="utf-8") if file.is_file() else settings.get("chat_template")
        except (OSError, ValueError) as error:
            raise _damaged(file, error) from error
        if isinstance(template, list):
            template = next((entry["template"] for entry in template if entry["name"] == "default"), None)
        if chat and not template:
            raise InputError("This checkpoint has no chat template. Give it a plain prompt.")
        if chat is False or not template:
            return self.tokenizer.encode(prompt).ids
        return self.tokenizer.encode(_rendered(template, prompt, settings), add_special_tokens=False).ids

    def read_weights(self) -> dict[str, np.ndarray]:
        """The weights in float32, under their names without the prefix of the model class."""
        weights, safetensors = {}, optional("safetensors")
        for path in self.weight_files:
            try:
                tensors = safetensors.deserialize(path.read_bytes())
            except (OSError, safetensors.SafetensorError) as error:
                raise _damaged(path, error) from error
            for name, tensor in tensors:
                if tensor["dtype"] in _DTYPES:
                    array = np.frombuffer(tensor["data"], numpy_dtype(_DTYPES[tensor["dtype"]]))
                    name = name.removeprefix("model.").removeprefix("transformer.")
                    weights[name] = array.reshape(tensor["shape"]).astype(np.float32, copy=False)
        return weights

    def identity(self) -> bytes:
        """A cache key that changes with the weights or settings, without reading the weights."""
        stamps = [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in self.weight_files]
        return json.dumps([self.config, stamps], sort_keys=True).encode()

    def _settings(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        try:
            return dict(json.loads(path.read_bytes())) if path.is_file() else {}
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise _damaged(path, error) from error


def _checked(config: dict[str, Any]) -> dict[str, Any]:
    """The config with its settings' types checked. A null, or a size of 0, counts as absent."""
    for key, kind in _SETTING_TYPES.items():
        value = config.get(key)
        if value is None or (kind is int and value == 0):
            config.pop(key, None)
        elif not isinstance(value, kind) or (kind is int and value < 0):
            raise ModelError(f"The checkpoint's config.json has {value!r} for {key!r}. Save the model again.")
    return config


def _damaged(path: Path, error: Exception) -> ModelError:
    return ModelError(f"Cannot read {path}: {error}. Download or save it again.")


def _download(name: str) -> Path:
    hub = optional("huggingface_hub")
    try:
        return Path(hub.snapshot_download(name, allow_patterns=_FILES, ignore_patterns=["*/*"]))
    except Exception as error:  # its HTTP client has classes of its own
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{name} is no folder, and could not be downloaded: {cause}. Check the name."
        ) from error


def _rendered(template: str, prompt: str, settings: dict[str, Any]) -> str:
    def refuse(message: str) -> None:
        raise InputError(f"The chat template refuses the prompt: {message}")

    # A template is untrusted code.
    environment = optional("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    tokens = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token")
    }
    try:
        return environment.from_string(template).render(
            messages=[{"role": "user", "content": prompt}],
            add_generation_prompt=True,
            raise_exception=refuse,
            **tokens,
        )
    except InputError:
        raise
    except Exception as error:  # as a program, it may fail in any way
        raise ModelError(f"The chat template fails: {error}. Turn the template off.") from error
