"""One model from one exporter: its cached files, and its comparison with eager PyTorch."""

import functools
import time
import warnings
from pathlib import Path
from typing import Any, cast

import numpy as np

from benchmarks.networks import cached, torch_module
from benchmarks.pretrained.models import MODELS, Feeds
from targets import vulkan
from targets.vulkan.api.model import CompiledModel
from targets.vulkan.support.measure import relative_error, seconds_of

FORMATS = ("onnx", "pt2")


def outcome(name: str, form: str) -> dict[str, Any]:
    try:
        return measure(name, form)
    except Exception as error:  # One model's failure, of any kind, must not end the others.
        return {"failure": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"}


def measure(name: str, form: str) -> dict[str, Any]:
    """The error is the largest of any output for any of the inputs. Times are for the first inputs."""
    path = cached(f"pretrained/{name}.{form}", functools.partial(_export, name))
    expected = np.load(cached(f"pretrained/{name}.npz", functools.partial(_write_answers, name)))
    _module.cache_clear()
    start = time.perf_counter()
    model = vulkan.compile(path)
    compile_s, errors = time.perf_counter() - start, []
    runs = [list(feeds.values()) for feeds in MODELS[name].feeds]
    for index, inputs in enumerate(runs):
        outputs = model.run({port.name: array for port, array in zip(model.inputs, inputs, strict=True)})
        errors += [relative_error(outputs[key], expected[f"{key}{index}"]) for key in MODELS[name].outputs]
    return {
        "error": max(errors),
        "operations": len(cast(CompiledModel, model)._plan.sources),
        "compile_s": compile_s,
        "run_ms": 1e3 * seconds_of(lambda: model(*runs[0])),
    }


@functools.cache
def _module(name: str) -> Any:
    spec = MODELS[name]
    model = spec.load()

    def forward(*inputs: Any) -> dict[str, Any]:
        results = model(**dict(zip(spec.feeds[0], inputs, strict=True)), **spec.options)
        return {key: results[key] for key in spec.outputs}

    return torch_module(model, forward)


def _tensors(feeds: Feeds) -> tuple[Any, ...]:
    import torch

    return tuple(map(torch.from_numpy, feeds.values()))


def _export(name: str, path: Path) -> None:
    import torch

    spec, module, inputs = MODELS[name], _module(name), _tensors(MODELS[name].feeds[0])
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the exporters' own
        if path.suffix == ".pt2":
            axes = {1: torch.export.Dim("length", max=spec.longest)} if spec.longest else None
            torch.export.save(
                torch.export.export(module, inputs, dynamic_shapes=((axes,) * len(inputs),)), path
            )
            return
        names = {"input_names": list(spec.feeds[0]), "output_names": list(spec.outputs)}
        lengths = {key: {1: "length"} for key in spec.feeds[0] if spec.longest}
        torch.onnx.export(module, inputs, path, opset_version=17, dynamo=False, dynamic_axes=lengths, **names)


def _write_answers(name: str, path: Path) -> None:
    import torch

    with torch.no_grad():
        results = [_module(name)(*_tensors(feeds)) for feeds in MODELS[name].feeds]
    np.savez(
        path, **{f"{key}{i}": value.numpy() for i, each in enumerate(results) for key, value in each.items()}
    )
