"""Shows that a refactor changes no kernel: a digest of each benchmark model's SPIR-V, for each profile.

Write the digests before the change, and compare after it. It exits with 1 if any differs.
"""

import argparse
import hashlib
import json
import sys
from pathlib import Path

from benchmarks.networks import NETWORKS
from targets.vulkan.api.compile_cache import compile_cached
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.plan.request import Precision, Request

# Between them, these builds cover both classes of GPU configs, tensor cores, Winograd and quantized weights.
_BUILDS = {"mobile": "fp32", "nvidia": "int8-fp16"}


def digests(name: str, profile: str) -> list[str]:
    """Each kernel's name and the digest of its SPIR-V."""
    network = NETWORKS[name]()
    request = Request(network.path, network.shapes, precision=Precision(_BUILDS[profile]))
    (plan,) = compile_cached(request, PROFILES[profile]).plans
    return [f"{kernel.name} {hashlib.sha256(kernel.spirv).hexdigest()[:16]}" for kernel in plan.kernels]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("write", "compare"))
    parser.add_argument("file", type=Path)
    parser.add_argument("models", nargs="*", default=list(NETWORKS))
    arguments = parser.parse_args()
    found = {f"{name}, {profile}": digests(name, profile) for name in arguments.models for profile in _BUILDS}
    if arguments.action == "write":
        arguments.file.write_text(json.dumps(found, indent=1))
        return 0
    before = json.loads(arguments.file.read_text())
    for build, kernels in found.items():
        changed = sorted({entry.split()[0] for entry in {*kernels} ^ {*before.get(build, ())}})
        print(
            f"{build}: {'changed ' + ', '.join(changed) if changed else f'{len(kernels)} kernels unchanged'}"
        )
    return int(any(kernels != before.get(build) for build, kernels in found.items()))


if __name__ == "__main__":
    sys.exit(main())
