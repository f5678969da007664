"""A profile as one web page. The page draws itself from JSON, and never takes a name for markup."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from string import Template
from typing import Any

from targets.vulkan.api.model import DispatchTime, MemoryUsage
from targets.vulkan.compiler.spirv.writer.disassembly import disassemble
from targets.vulkan.plan.steps import Plan
from targets.vulkan.tools.inspection import profiler
from targets.vulkan.tools.inspection.limits import Limits


def page(
    about: Mapping[str, Any],
    plan: Plan,
    times: Sequence[DispatchTime],
    limits: Limits,
    memory: MemoryUsage,
    tir: Mapping[str, str],
) -> str:
    """The page's HTML.

    `about` names the model, the device and the driver. `tir` is by function, and may be empty.
    """
    launched: dict[str, dict[str, None]] = {}
    for entry in times:
        launched.setdefault(entry.source.name, {})[entry.kernel] = None
    data = {
        **about,
        "limits": asdict(limits),
        "memory": asdict(memory),
        "rows": [
            asdict(row) | {"tir": tir.get(row.name), "kernels": list(launched[row.name])}
            for row in profiler.by_function(times)
        ],
        "timeline": [[entry.source.name, entry.seconds] for entry in times],
        "spirv": [[kernel.name, disassemble(kernel.spirv)] for kernel in plan.kernels],
    }
    skeleton, style, script = (
        Path(__file__).with_name(f"page.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    return Template(skeleton).substitute(
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # Without a "<", nothing in it can end its element.
        data=json.dumps(data).replace("<", "\\u003c"),
    )
