"""A model's inputs, from files or from seeded random numbers."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from targets.vulkan.errors import InputError
from targets.vulkan.plan.expression import Expr, evaluate
from targets.vulkan.plan.request import is_torch_program
from targets.vulkan.plan.steps import Port, numpy_dtype
from targets.vulkan.runtime.model_file import checked_inputs
from targets.vulkan.tools.cli.display import note
from targets.vulkan.tools.cli.options import split_input


def read_feeds(ports: Sequence[Port], entries: Sequence[str]) -> dict[str, np.ndarray]:
    feeds: dict[str, np.ndarray] = {}
    for entry in entries:
        name, path = split_input(entry)
        loaded = _load(path, [port.name for port in ports])
        if name and isinstance(loaded, dict) and len(loaded) == 1:
            (loaded,) = loaded.values()
        if isinstance(loaded, dict):
            if name:
                raise InputError(f"{path} names its arrays itself. Pass it as --input {path}.")
            feeds |= loaded
        elif name or len(ports) == 1:
            feeds[name or ports[0].name] = loaded
        else:
            names = ", ".join(port.name for port in ports)
            raise InputError(f"Say which input {path} is, as --input NAME={path}. The names are: {names}.")
    return feeds


def example_feeds(model: Path) -> dict[str, np.ndarray]:
    """The inputs that a PyTorch program was exported with. Other models keep none."""
    if not is_torch_program(model):
        return {}
    from relax_passes.frontends.torch.program import example_inputs, read_program  # noqa: PLC0415

    feeds = example_inputs(read_program(model))
    if feeds:
        note(f"Using the exported example for {', '.join(feeds)}")
    return feeds


def with_random_feeds(
    ports: Sequence[Port], feeds: Mapping[str, np.ndarray], shapes: Mapping[str, Sequence[Expr]]
) -> dict[str, np.ndarray]:
    """Makes up the inputs that are missing. A size that nothing fixes is 1."""
    known = {**shapes, **{name: array.shape for name, array in feeds.items()}}
    sizes = {
        symbol: size
        for port in ports
        for symbol, size in zip(port.shape, known.get(port.name, ()), strict=False)
        if isinstance(symbol, str) and isinstance(size, int)
    }
    sizes = {symbol: 1 for port in ports for symbol in port.shape if isinstance(symbol, str)} | sizes
    generator = np.random.default_rng(0)
    result = dict(feeds)
    for port in ports:
        if port.name not in feeds:
            wanted = known.get(port.name, port.shape)
            shape = [
                sizes.get(size, 1) if isinstance(size, str) else evaluate(size, sizes) for size in wanted
            ]
            # Zeros and ones are valid as masks, indices and token ids.
            numbers = (
                generator.standard_normal(shape) if "float" in port.dtype else generator.integers(0, 2, shape)
            )
            result[port.name] = np.asarray(numbers).astype(numpy_dtype(port.dtype))
            note(f"Using random numbers for {port.name}: {port.dtype}{shape}")
    return result


def checked(ports: Sequence[Port], feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The feeds in the model's order and dtypes."""
    return {port.name: array for port, array in zip(ports, checked_inputs(ports, feeds), strict=True)}


def _load(path: str, names: Sequence[str]) -> np.ndarray | dict[str, np.ndarray]:
    """One array, or several by name. The suffix tells the format."""
    try:
        with open(path, "rb") as file:
            if Path(path).suffix == ".pb":
                return _read_onnx_tensor(file, names)
            return _read_safetensors(path) if Path(path).suffix == ".safetensors" else _read_numpy(file)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error


def _read_numpy(file: BinaryIO) -> np.ndarray | dict[str, np.ndarray]:
    try:
        loaded = np.load(file, allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{file.name} is not a whole .npy or .npz file of numbers. "
            "Write it with numpy.save, or name it .safetensors or .pb if it is one of those."
        ) from error


def _read_safetensors(path: str) -> dict[str, np.ndarray]:
    import ml_dtypes  # noqa: F401, PLC0415  # teaches NumPy bfloat16
    from safetensors import SafetensorError  # noqa: PLC0415
    from safetensors.numpy import load_file  # noqa: PLC0415

    try:
        return load_file(path)
    except (SafetensorError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not a whole safetensors file of plain numbers. Write it again."
        ) from error


def _read_onnx_tensor(file: BinaryIO, names: Sequence[str]) -> np.ndarray | dict[str, np.ndarray]:
    import onnx  # noqa: PLC0415
    from google.protobuf.message import DecodeError  # noqa: PLC0415

    try:
        tensor = onnx.TensorProto.FromString(file.read())
        array = onnx.numpy_helper.to_array(tensor, base_dir=str(Path(file.name).parent))
    except (DecodeError, ValueError, TypeError, KeyError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"{file.name} is not a whole ONNX tensor. Write it with onnx.save_tensor."
        ) from error
    return {tensor.name: array} if tensor.name in names else array
