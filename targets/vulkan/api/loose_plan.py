"""A model's second plan, for sizes that the usual plan takes to be equal and ONNX lets differ."""

from __future__ import annotations

import copy
import os
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from targets.vulkan.api import door
from targets.vulkan.api.compile_cache import compile_cached_with_loose_plan
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.errors import Error, UnsupportedError
from targets.vulkan.plan.request import Request
from targets.vulkan.runtime.model_file import BlobReader, ModelFile
from targets.vulkan.support.content import may_have_external_data


class LoosePlan:
    """Compiles the loose plan when it is first asked for, since few calls need it."""

    def __init__(
        self,
        usual: ModelFile,
        request: Request,
        device: DeviceInfo,
        progress: Callable[[str], None] = lambda stage: None,
    ) -> None:
        self._usual, self._device, self._progress = usual, device, progress
        self._outcome: ModelFile | str | None = None
        self._stamp = None
        self._made_at = time.time_ns()
        # The caller may change its arguments before they are needed again.
        if isinstance(request.model, str | os.PathLike):
            model = os.path.abspath(request.model)
            self._stamp = _stamp(model)
        elif not self.is_wanted:
            return
        else:
            is_buffer = isinstance(request.model, bytearray | memoryview)
            model = bytes(request.model) if is_buffer else copy.deepcopy(request.model)
        shapes = request.shapes and {name: copy.copy(shape) for name, shape in request.shapes.items()}
        self._request = replace(
            request, model=model, shapes=shapes, values=copy.deepcopy(dict(request.values))
        )

    @property
    def is_wanted(self) -> bool:
        return self._usual.plans[0].has_assumptions

    def file(self, read: BlobReader | None = None) -> ModelFile:
        """The file with both plans. `read` reads the usual plan's weights. Raises `UnsupportedError`."""
        if self._outcome is None:
            self._outcome = self._compiled(read)
        if isinstance(self._outcome, str):
            raise UnsupportedError(
                f"The plan for sizes that differ or broadcast could not be compiled: {self._outcome}"
            )
        return self._outcome

    def file_to_save(self, read: BlobReader | None = None) -> ModelFile:
        """The file with both plans, or else the usual one, with a warning if it lacks something."""
        try:
            return self.file(read) if self.is_wanted else self._usual
        except UnsupportedError as error:
            warnings.warn(f"{error} The saved model will refuse such inputs.", stacklevel=3)
            return self._usual

    def _compiled(self, read: BlobReader | None) -> ModelFile | str:
        """The file, or why there is none."""
        if changed := self._changed_file():
            return f"'{changed}' has changed or is gone. Compile it again, and keep it in place."
        try:
            return compile_cached_with_loose_plan(
                self._usual, read, self._request, self._device, self._progress
            )
        except Exception as error:
            # Importing the importers' class of errors would import TVM.
            if not isinstance(error, Error | getattr(sys.modules.get("relax_passes"), "Error", Error)):
                raise
            return str(error)

    def _changed_file(self) -> Path | None:
        """The model's file or one of its external data, if it is not what the usual plan was made from."""
        if not self._stamp:
            return None
        model = Path(self._request.model)
        if _stamp(model) != self._stamp:
            return model
        # Listing these takes a parse of the model, so they are not stamped beforehand.
        for file in door.importing.external_files(model) if may_have_external_data(model) else ():
            if (stamp := _stamp(file)) and self._made_at < stamp[1] <= time.time_ns():
                return file
        return None


def _stamp(path: str | Path) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
