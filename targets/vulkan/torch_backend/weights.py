"""Which of a graph's arguments are compiled in as weights, for each module instance that calls it.

Dynamo uses one graph for all the instances of a class, and does not say which of them is calling.
"""

import weakref
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from relax_passes.frontends.torch.private import is_marked_static
from targets.vulkan.torch_backend.strides import as_words

# After so many instances have died with one call each, parameters are taken to be new in every call.
_MAX_SHORT_LIVED = 2


class Instance:
    """The models of one module instance, which is recognized by at least half of its parameters' bytes.

    It holds no tensor alive, and lets go of its models as soon as it can no longer be recognized.
    """

    def __init__(self, weights: Mapping[int, torch.Tensor], checks_contents: bool) -> None:
        self.weights = set(weights)
        self.models: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.calls = 0
        self._bytes = {i: x.nbytes for i, x in weights.items() if isinstance(x, torch.nn.Parameter)}
        self._needed_bytes = sum(self._bytes.values()) / 2
        on_death = partial(_forget, weakref.ref(self))
        self._tensors = {i: weakref.ref(x, partial(on_death, i)) for i, x in weights.items()}
        self._copies = {i: as_words(x).clone() for i, x in weights.items()} if checks_contents else None

    @property
    def is_alive(self) -> bool:
        return sum(self._bytes.values()) >= self._needed_bytes

    def is_caller(self, arguments: Sequence[Any]) -> bool:
        shared = sum(size for i, size in self._bytes.items() if self._tensors[i]() is arguments[i])
        return shared >= self._needed_bytes

    def drop_changed(self, arguments: Sequence[Any], varying: Collection[int]) -> None:
        """A weight that has changed becomes an input, so that it never causes another compile."""
        if changed := {i for i in self.weights if i in varying or not self._is_unchanged(i, arguments[i])}:
            self.weights -= changed
            self.models.clear()
            if self._copies is not None:
                self._copies = {i: self._copies[i] for i in self.weights}

    def forget(self, position: int) -> None:
        """Called when a tensor dies, which may be in the middle of a loop over `_bytes`."""
        if position in self._bytes:
            self._bytes[position] = 0
        if not self.is_alive:
            self.models.clear()
            self._copies = None

    def _is_unchanged(self, position: int, tensor: torch.Tensor) -> bool:
        """A tensor's version counter would be quicker, but misses writes through `.data` and NumPy."""
        if self._copies is None:
            return self._tensors[position]() is tensor
        return torch.equal(self._copies[position], as_words(tensor))


def _forget(reference: "weakref.ref[Instance]", position: int, _tensor: Any) -> None:
    if instance := reference():
        instance.forget(position)


class Instances:
    def __init__(self, graph: torch.fx.GraphModule, examples: Sequence[Any], checks_contents: bool) -> None:
        traced = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
        self._candidates = [i for i, example in enumerate(examples) if _is_state(traced[i], example)]
        self._checks_contents = checks_contents
        self._instances: list[Instance] = []
        self._short_lived = 0

    def find(self, arguments: Sequence[Any]) -> Instance:
        instance = next((each for each in self._instances if each.is_caller(arguments)), None)
        if instance is None:
            self._short_lived += sum(not each.is_alive and each.calls == 1 for each in self._instances)
            positions = self._candidates if self._short_lived < _MAX_SHORT_LIVED else []
            instance = Instance({i: arguments[i] for i in positions}, self._checks_contents)
            self._instances = [*(each for each in self._instances if each.is_alive), instance]
        instance.calls += 1
        return instance


def _is_state(traced: Any, example: Any) -> bool:
    """Whether it is a parameter or buffer of a fixed shape."""
    is_state = isinstance(example, torch.nn.Parameter) or is_marked_static(example)
    return is_state and all(isinstance(size, int) for size in traced.shape)
