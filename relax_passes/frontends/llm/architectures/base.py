"""What every architecture provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from tvm import relax

from relax_passes.frontends.llm.config import Config
from relax_passes.frontends.llm.layers import DecoderSizes, Layers
from relax_passes.frontends.llm.weights import Weight


class LayerNames(NamedTuple):
    """How the names of a layer's weights start, and those of its matrices. A tuple makes one product."""

    prefix: str
    qkv: tuple[str, ...]
    mlp_input: tuple[str, ...]
    mlp_output: str
    # The matrix that chooses a token's experts, where the layer has them.
    router: str | None = None


class Architecture(ABC):
    """A decoder. It reads all its settings when it is made, so that a bad one is found before the weights."""

    # What transformers assumes for settings that a config leaves out.
    defaults: ClassVar[Config] = {}
    sizes: DecoderSizes
    # The name of the embedding table, and whether the config ties the output layer to it.
    table: ClassVar[str]
    is_tied: bool

    @abstractmethod
    def body(self, layers: Layers) -> relax.Expr:
        """The hidden states of the tokens."""

    @abstractmethod
    def head(self, layers: Layers, x: relax.Expr) -> relax.Expr:
        """The logits of hidden states."""

    @abstractmethod
    def layer_names(self, i: int) -> LayerNames: ...

    def arrange(self, weights: dict[str, Weight], capacity: int) -> None:
        """Change a checkpoint's weights, in place, into those that `body` and `head` read."""
        # Vectors are small, and in float32 all that is computed from them alone is lifted out of the run.
        weights |= {name: weight.as_float32() for name, weight in weights.items() if len(weight.shape) == 1}
        # Tied weights are kept once. As in transformers, a stored output layer that differs is not tied.
        head = weights.get("lm_head.weight")
        if self.is_tied and head is not None:
            table = weights.setdefault(f"{self.table}.weight", head)
            if table is head or table.equals(head):
                del weights["lm_head.weight"]
