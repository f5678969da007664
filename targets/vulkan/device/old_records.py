"""Tuning records of format 1. Their configs may no longer exist, so each stands for the nearest."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

NEAREST = "nearest"
# Fields that choose between kinds of kernel. A difference there outweighs any in the sizes.
_KINDS = ("mma", "staged", "stages", "subgroups")
_OTHER_KIND = 100
_OF_BYTES = re.compile(r"\w+ u?int8\[.*\] u?int8\[")


def migrated(signature: str, old: Mapping[str, Any]) -> dict[str, Any]:
    if "threads_m" in old:
        return _product(signature, old) | {NEAREST: True}
    if "keys_per_part" in old:
        new = {"block_q": old["queries"], "block_k": old["parts"] * old["keys_per_part"]}
        return new | {"staged": old["parts"] > 1, "split_kv": 1, NEAREST: True}
    return {**old, NEAREST: True}


def _product(signature: str, old: Mapping[str, Any]) -> dict[str, Any]:
    """Migrate a GEMM config. The old `depth` counted vectors of four elements, or of four words of bytes."""
    workers = (2, 2) if old["matrix"] else (old["threads_m"], old["threads_n"])
    return {
        "block_m": old["threads_m"] * old["rows"],
        "block_n": old["threads_n"] * old["vectors"] * old["width"],
        "block_k": old["depth"] * old["threads_k"] * (16 if _OF_BYTES.match(signature) else 4),
        "workers_m": workers[0],
        "workers_n": workers[1],
        "workers_k": old["threads_k"],
        "stages": int(old["shared"]),
        "split_k": old["splits"],
        "mma": bool(old["matrix"]),
    }


def distance(record: Mapping[str, Any], config: Mapping[str, Any]) -> float:
    """How far a config is from a record, in doublings, over the fields that both have."""
    total = 0.0
    for name in record.keys() & config.keys():
        wanted, offered = record[name], config[name]
        if name in _KINDS and bool(wanted) != bool(offered):
            total += _OTHER_KIND
        elif type(wanted) is type(offered) is int and min(wanted, offered) > 0:
            total += abs(math.log2(wanted) - math.log2(offered))
    return total
