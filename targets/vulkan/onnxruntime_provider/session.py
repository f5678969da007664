"""Makes an ONNX Runtime session whose model runs on the provider."""

from __future__ import annotations

import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from targets.vulkan import runtime
from targets.vulkan.errors import InputError, ModelError, UnsupportedError
from targets.vulkan.onnxruntime_provider import library
from targets.vulkan.onnxruntime_provider.cache import partition_cached
from targets.vulkan.onnxruntime_provider.job import MIN_PARTITION_WORK, Job
from targets.vulkan.onnxruntime_provider.report import METADATA_KEY, Report
from targets.vulkan.plan.request import Precision, Request, checked_hints, checked_seed
from targets.vulkan.support import cache
from targets.vulkan.support.content import Source, contains, string_field

if TYPE_CHECKING:
    import onnxruntime

_SHOWN_REASONS = 5
_CPU = "CPUExecutionProvider"
# ONNX Runtime reads these keywords, and would ignore any other.
_ONNXRUNTIME_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")

_Providers = dict[str, dict[str, str]]


def InferenceSession(
    path_or_bytes: str | os.PathLike[str] | bytes,
    sess_options: onnxruntime.SessionOptions | None = None,
    providers: Sequence[Any] | None = None,
    provider_options: Sequence[Mapping[str, Any]] | None = None,
    *,
    device: int = 0,
    precision: str = "fp32",
    min_partition_work: float = MIN_PARTITION_WORK,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    typical: Mapping[str, int] | None = None,
    winograd: bool = True,
    seed: int = 0,
    **kwargs: Any,
) -> onnxruntime.InferenceSession:
    """An `onnxruntime.InferenceSession` that runs on Vulkan all that it can, and warns of the rest.

    `providers` run that rest; by default it is the CPU's. A piece of the graph with fewer operations than
    `min_partition_work` is left to them too. The other options are those of `vulkan.compile`. A model from
    `relax-vulkan compile --onnxruntime` is loaded as it is.
    """
    if not isinstance(path_or_bytes, str | os.PathLike | bytes):
        raise InputError(f"Cannot load a {type(path_or_bytes).__name__}. Pass an ONNX file's path or bytes.")
    if isinstance(device, str):
        raise InputError(f"`device` is {device!r}. Give an index from `relax-vulkan devices`.")
    if unknown := [name for name in kwargs if name not in _ONNXRUNTIME_KEYWORDS]:
        raise InputError(f"InferenceSession has no option `{unknown[0]}`. docs/onnxruntime.md lists them.")
    request = Request(
        path_or_bytes,
        shapes,
        precision=Precision.named(precision),
        typical=checked_hints(typical),
        winograd=bool(winograd),
        seed=checked_seed(seed),
    )
    library.register()
    options = _checked_options(sess_options)
    data_folder = _config(options, "session.model_external_initializers_file_folder_path")
    job = Job(request, runtime.find_device(device), min_partition_work, data_folder)
    others = _other_providers(providers, provider_options)

    if _is_partitioned(path_or_bytes):
        if request != Request(path_or_bytes):
            raise InputError(
                "The model is compiled already, so of our options it takes only `device`. "
                "Give the others to `relax-vulkan compile --onnxruntime`."
            )
        session = _open(path_or_bytes, options, device, others, kwargs)
    else:
        with ExitStack() as cleanup:
            scratch = Path(tempfile.mkdtemp(prefix="relax-vulkan-"))
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
            path = partition_cached(job, scratch)
            with _explaining_forbidden_fallback(path, options):
                session = _open(path, options, device, others, kwargs)
            if path.parent == scratch:
                # ONNX Runtime maps the weights that stay with it, and `set_providers` reads the model again.
                weakref.finalize(session, cleanup.pop_all().close)
    report = Report.from_metadata(session.get_modelmeta().custom_metadata_map)
    if report and report.cpu_nodes:
        warnings.warn(_cpu_message(report), stacklevel=2)
    return session


def _checked_options(options: Any) -> Any:
    expected = library.import_onnxruntime().SessionOptions
    if options is not None and not isinstance(options, expected):
        raise InputError(f"`sess_options` is a {type(options).__name__}. Pass an onnxruntime.SessionOptions.")
    return options or expected()


def _other_providers(
    providers: Sequence[Any] | None, options: Sequence[Mapping[str, Any]] | None
) -> _Providers:
    """The other providers with their options, from either of the forms that ONNX Runtime takes."""
    if isinstance(providers, str) or (options and len(options) != len(providers or ())):
        raise InputError("`providers` must be a list, and `provider_options` a list of the same length.")
    listed = {}
    for index, entry in enumerate(providers or ()):
        match (entry, options[index] if options else {}) if isinstance(entry, str) else entry:
            case (str() as name, Mapping() as own):
                listed[name] = {key: str(value) for key, value in own.items()}
            case _:
                raise InputError(
                    f"Cannot use the provider {entry!r}. Give its name, and its options as a dict."
                )
    if listed.pop(library.NAME, None):
        raise InputError(f"Give the options of {library.NAME} as arguments of their own, as in `device=1`.")
    return listed


def _open(model: Source, options: Any, device: int, others: _Providers, kwargs: Mapping[str, Any]) -> Any:
    onnxruntime = library.import_onnxruntime()
    ours = {"device": str(device), "cache_folder": str(cache.folder() or "")}
    # Its fallback would hide why the provider failed, behind the CPU's lack of a kernel for our nodes.
    kwargs = {"enable_fallback": False, **kwargs}
    if library.NAME in onnxruntime.get_available_providers() and not options.has_providers():
        if not isinstance(model, bytes):
            # ONNX Runtime tells the provider another folder where the options name one for external data.
            ours["context_folder"] = str(Path(model).parent)
        # Naming the CPU keeps ONNX Runtime from warning of it as well, without the reasons.
        last = {} if _forbids_fallback(options) else {_CPU: others.get(_CPU, {})}
        providers = list({library.NAME: ours, **others, **last}.items())
        return onnxruntime.InferenceSession(model, options, providers, **kwargs)

    # Older releases take a plug-in only through the options, which then keep it.
    earlier = _config(options, f"ep.{library.NAME.lower()}.device")
    if earlier is None:
        options.add_provider_for_devices([library.ep_device()], ours)
        for name in filter(_CPU.__ne__, others):
            options.add_provider(name, others[name])
    elif earlier != ours["device"]:
        raise InputError(
            f"`sess_options` have the provider for device {earlier}. Make new ones for {device}."
        )
    return onnxruntime.InferenceSession(model, options, **kwargs)


@contextmanager
def _explaining_forbidden_fallback(path: Path, options: Any) -> Iterator[None]:
    """ONNX Runtime has the last word, since it may fold the CPU's nodes away, but it gives no reasons."""
    try:
        yield
    except Exception as error:  # Its exceptions have no common base.
        if not _forbids_fallback(options):
            raise
        import onnx  # noqa: PLC0415

        metadata = onnx.load(path, load_external_data=False).metadata_props
        report = Report.from_metadata({entry.key: entry.value for entry in metadata})
        if not (report and report.cpu_nodes):
            raise
        raise UnsupportedError(
            f"session.disable_cpu_ep_fallback is set, but {_cpu_message(report)}"
        ) from error


def _forbids_fallback(options: Any) -> bool:
    return _config(options, "session.disable_cpu_ep_fallback") == "1"


def _config(options: Any, key: str) -> str | None:
    with suppress(RuntimeError):
        return options.get_session_config_entry(key)
    return None


def _cpu_message(report: Report) -> str:
    reasons, count = report.reasons(), len(report.cpu_nodes)
    lines = [f"{count} of the model's nodes {'stays' if count == 1 else 'stay'} on the CPU:"]
    lines += reasons[:_SHOWN_REASONS]
    if reasons[_SHOWN_REASONS:]:
        lines.append(f"The model's metadata lists the others, under {METADATA_KEY}.")
    return "\n  ".join(lines)


def _is_partitioned(model: Source) -> bool:
    """Whether the model has our report, or the attribute by which the provider knows its nodes."""
    try:
        return contains(
            model, string_field(1, METADATA_KEY), string_field(1, "source") + string_field(4, library.NAME)
        )
    except (OSError, ValueError) as error:
        raise ModelError(
            f"Cannot read {model!s}: {getattr(error, 'strerror', error)}. Check the path."
        ) from error
