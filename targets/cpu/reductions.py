"""Hoists reductions' initial values. TVM sets one in the first step, which an empty reduction never takes."""

from contextlib import suppress

import tvm
from tvm import s_tir, tirx
from tvm.s_tir.dlight.analysis import get_root_block

from relax_passes.ir.search import contains


@tirx.transform.prim_func_pass(opt_level=0, name="HoistInitialValues")
def hoist_initial_values(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    if not contains(func.body, s_tir.SBlock, _may_be_empty):
        return func
    schedule = s_tir.Schedule(tvm.IRModule({"main": func}))
    for block in schedule.get_child_blocks(get_root_block(schedule)):
        if _may_be_empty(schedule.get(block)):
            # A user's own TIR may have a form that TVM cannot split. It then runs as it is written.
            with suppress(s_tir.ScheduleError):
                schedule.decompose_reduction(block, schedule.get_loops(block)[0])
    return schedule.mod["main"]


def _may_be_empty(block: s_tir.SBlock) -> bool:
    lengths = [axis.dom.extent for axis in block.iter_vars if axis.iter_type == tirx.IterVar.CommReduce]
    return block.init is not None and not all(isinstance(n, tirx.IntImm) and n.value > 0 for n in lengths)
