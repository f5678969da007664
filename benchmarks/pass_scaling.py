"""How each pass's time grows with ten times the bindings. Run `python -m benchmarks.pass_scaling`."""

import argparse
import functools
import gc
import json
import time
from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax
from tvm.ir import Expr
from tvm.relax import op

import relax_passes as rp
from benchmarks.command import RESULTS_VERSION
from targets.vulkan.tools.cli.display import print_table

_MAX_RATIO = 15
_BINDINGS_PER_LAYER = 50
_PASSES: dict[str, Callable[[], tvm.transform.Pass]] = {
    **{name: getattr(rp, name) for name in rp.__all__ if name != "Error"},
    "LiftTransformParams (shared)": functools.partial(rp.LiftTransformParams, True),
    "LiftTransformParams (compact)": functools.partial(rp.LiftTransformParams, keep_compact=True),
}


def deep_module(bindings: int) -> tvm.IRModule:
    """Two functions of at least `bindings` bindings each, in one chain, with work for every pass."""
    builder = relax.BlockBuilder()
    for name in ("prefill", "decode"):
        x = relax.Var("x", relax.TensorType([1, 4, 4, 4], "float32"))
        params = [x]
        with builder.function(name, attrs={"num_input": 1}):
            with builder.dataflow():
                for _ in range(-(-bindings // _BINDINGS_PER_LAYER)):
                    x = _layer(builder, x, params)
                x = builder.emit_output(x)
            builder.emit_func_output(x, params)
    return builder.get()


def _layer(builder: relax.BlockBuilder, x: Expr, params: list[Expr]) -> Expr:
    emit, c = builder.emit, functools.partial(relax.const, dtype="float32")

    def weight(*shape: int) -> Expr:
        params.append(relax.Var(f"w{len(params)}", relax.TensorType(shape, "float32")))
        return params[-1]

    emit(op.exp(x))  # dead
    x = emit(c(0.5) * x * (c(1) + op.erf(x / c(2**0.5))))
    x = emit(c(0.5) * x * (c(1) + op.tanh(c(0.79788) * (x + c(0.044715) * op.power(x, c(3))))))
    x = emit(op.maximum(x, x * c(0.1)))
    x = emit(op.where(x > c(0), x, x * op.abs(weight(4))))
    x = emit(op.nn.prelu(x, c([0.1] * 4)))
    x = emit(op.log(c(1) + op.exp(x * op.sigmoid(x))))
    x = emit(x - op.mean(x, [3], True))
    x = emit(x * op.rsqrt(op.mean(x * x, [3], True) + c(1e-5)) * weight(4))
    x = emit(op.matmul(op.nn.softmax(op.matmul(x, x)), x))
    x = emit(op.nn.pad(x, [0, 0, 1, 0, 1, 0, 1, 0], "reflect"))
    x = emit(op.nn.pad(op.nn.pad(x, [0, 0, 0, 0, 1, 0, 0, 0]), [0, 0, 0, 0, 0, 0, 1, 0]))
    x = emit(op.nn.conv2d(x, op.permute_dims(weight(3, 3, 5, 4))))
    return emit(emit(op.nn.batch_norm(x, *(weight(4) for _ in range(4)), axis=1, training=False))[0])


def measure(bindings: int, repeats: int) -> list[dict[str, Any]]:
    """The best of `repeats` CPU times for each size, with the two sizes interleaved."""
    modules = [deep_module(bindings // 10), deep_module(bindings)]
    rows = []
    for name, make_pass in _PASSES.items():
        transform = make_pass()
        rounds = [[_seconds(transform, mod) for mod in modules] for _ in range(repeats)]
        small, large = map(min, zip(*rounds, strict=True))
        rows.append({"pass": name, "small_s": small, "large_s": large, "ratio": large / small})
    return rows


def _seconds(transform: tvm.transform.Pass, mod: tvm.IRModule) -> float:
    gc.collect()  # the last pass's garbage is not this one's cost
    start = time.process_time()
    transform(mod)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bindings", type=int, default=10_000, help="in each function of the larger module")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    rows = measure(options.bindings, options.repeats)
    if options.json:
        report = {"version": RESULTS_VERSION, "bindings": options.bindings, "passes": rows}
        print(json.dumps(report, indent=2))
    else:
        headers = ["pass", f"{options.bindings // 10} bindings", f"{options.bindings} bindings", "ratio"]
        cells = [
            (r["pass"], f"{r['small_s']:.3f} s", f"{r['large_s']:.3f} s", f"{r['ratio']:.1f}×") for r in rows
        ]
        print_table(headers, cells)
    if slow := [row["pass"] for row in rows if row["ratio"] > _MAX_RATIO]:
        raise SystemExit(f"more than {_MAX_RATIO} times slower: {', '.join(slow)}")


if __name__ == "__main__":
    main()
