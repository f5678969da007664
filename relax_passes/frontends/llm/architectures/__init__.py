"""The decoders that we know, by the `model_type` in a checkpoint's config.json."""

import numpy as np

from relax_passes.frontends.llm.architectures.base import Architecture
from relax_passes.frontends.llm.architectures.gemma3 import Gemma3
from relax_passes.frontends.llm.architectures.gpt2 import GPT2
from relax_passes.frontends.llm.architectures.llama import Llama
from relax_passes.frontends.llm.architectures.mistral import Mistral
from relax_passes.frontends.llm.architectures.phi3 import Phi3
from relax_passes.frontends.llm.architectures.qwen2 import Qwen2
from relax_passes.frontends.llm.architectures.qwen3 import Qwen3
from relax_passes.frontends.llm.architectures.qwen3_moe import Qwen3Moe
from relax_passes.frontends.llm.config import Config, DamagedCheckpoint, choose, require_neutral

_ARCHITECTURES = {
    "gemma3_text": Gemma3,
    "gpt2": GPT2,
    "llama": Llama,
    "mistral": Mistral,
    "phi3": Phi3,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3_moe": Qwen3Moe,
}


def architecture_of(config: Config) -> Architecture:
    require_neutral(config, quantization_config=None, per_layer_config={}, is_causal=True)
    kind = choose(_ARCHITECTURES, config.get("model_type"), "model type")
    try:
        # A rotary embedding refuses what a division by zero leaves.
        with np.errstate(all="ignore"):
            return kind({**kind.defaults, **config})
    except KeyError as error:
        raise DamagedCheckpoint(f"The checkpoint's config lacks {error}. Save the model again.") from error
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise DamagedCheckpoint(f"The checkpoint's config is damaged: {error}. Save it again.") from error
