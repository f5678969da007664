"""Formats the kit's comparisons with the peers as text."""

import re
from typing import Any


def format_standings(report: dict[str, Any]) -> str:
    """A row for each model and precision, then the reason for each missing time, then a count of losses."""
    device, peers = report["device"], report["peers"]
    rows = [["", "", "ours", *peers]]
    notes = [f"{name}: {_describe(found)}" for name, found in peers.items()]
    for model, precisions in report["comparisons"].items():
        for precision, standing in precisions.items():
            results = {"ours": standing["ours"], **standing["peers"]}
            rows.append([model, precision, *map(_cell, results.values())])
            notes += [
                f"{model} {precision}, {name}: {result['message']}"
                for name, result in results.items()
                if "message" in result and result["message"] != peers.get(name, {}).get("message")
            ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    heading = f"Median ms on {device['name']}, host to host. A ratio is the peer's time over ours."
    # The name is tested too, because old lavapipe takes the mobile class's kernel configs.
    if device["device_class"] == "cpu" or re.match("llvmpipe|SwiftShader", device["name"]):
        notes.append("This is a software driver, so these times say nothing about a GPU.")
    return "\n".join(["", heading, *table, *notes, _verdict(report["comparisons"]), ""])


def _describe(found: dict[str, Any]) -> str:
    state = f"{found['version']} on {found['device']}" if found["status"] == "present" else found["status"]
    return f"{state}; {found['message']}" if "message" in found else state


def _cell(result: dict[str, Any]) -> str:
    if result["status"] != "passed":
        return result["status"]
    if "variant" in result:
        remark = result["variant"]
    elif "ratio" in result:
        remark = f"{result['ratio']:.2f}x" + (", WE LOSE" if result["ratio"] < 1 else "")
    else:
        remark = "not compared"
    return f"{result['median_ms']:.2f} ({remark})"


def _verdict(comparisons: dict[str, Any]) -> str:
    results = [
        result
        for precisions in comparisons.values()
        for standing in precisions.values()
        for result in standing["peers"].values()
    ]
    ratios = [result["ratio"] for result in results if "ratio" in result]
    losses = sum(ratio < 1 for ratio in ratios)
    wins = len(ratios) - losses
    return f"Against the peers: {wins} won, {losses} lost, {len(results) - len(ratios)} not compared"
