"""Moves what depends only on weights out of the run, into a function that is called once."""

from relax_passes.passes.lift_params.analysis import weight_only_vars
from relax_passes.passes.lift_params.lift import LiftTransformParams

__all__ = ["LiftTransformParams", "weight_only_vars"]
