"""A language model's settings and tokenizer, as the attachments of its model file."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from targets.vulkan.api.language.chat_template import ChatTemplate
from targets.vulkan.api.language.generation_config import GenerationConfig
from targets.vulkan.api.language.reading import damaged
from targets.vulkan.api.language.tokenizer import Tokenizer
from targets.vulkan.errors import ModelError
from targets.vulkan.plan.request import Precision
from targets.vulkan.runtime.model_file import ModelFile

_VERSION = 1
_SETTINGS, _TOKENIZER = "language.json", "tokenizer.json"


@dataclass(frozen=True)
class Settings:
    """All that generating text needs beside the compiled entry points."""

    precision: Precision
    capacity: int
    # The longest text for which LongRoPE takes its short factors.
    short_length: int
    generation: GenerationConfig
    tokenizer: Tokenizer

    def attachments(self) -> dict[str, bytes]:
        template = self.tokenizer.chat_template
        record = {
            "version": _VERSION,
            "precision": self.precision.value,
            "capacity": self.capacity,
            "short_length": self.short_length,
            "generation": asdict(self.generation),
            "chat_template": template and asdict(template),
        }
        return {_SETTINGS: json.dumps(record).encode(), _TOKENIZER: self.tokenizer.backend.to_str().encode()}

    @classmethod
    def attached_to(cls, file: ModelFile, source: object) -> Settings:
        """`source` names the file in an error."""
        attachments = file.attachments()
        if not attachments.keys() >= {_SETTINGS, _TOKENIZER}:
            raise ModelError(
                f"{source} is a compiled model, but no language model. Open it with vulkan.load."
            )
        try:
            record = json.loads(attachments[_SETTINGS])
            if record["version"] > _VERSION:
                raise ModelError(
                    f"{source} has language settings of version {record['version']}, and this relax-vulkan "
                    f"reads versions up to {_VERSION}. Upgrade relax-vulkan, or compile the model again."
                )
            template = record["chat_template"] and ChatTemplate(**record["chat_template"])
            return cls(
                Precision(record["precision"]),
                int(record["capacity"]),
                int(record["short_length"]),
                GenerationConfig(**record["generation"]),
                Tokenizer.from_json(attachments[_TOKENIZER], template, source),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(source, f"its language settings are malformed ({error!r})") from error
