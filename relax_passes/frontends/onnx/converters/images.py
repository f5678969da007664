"""Resizing, sampling and detection."""

import math
from fractions import Fraction

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.exprs import Size, same_shape
from relax_passes.ir.sizes import is_fixed
from relax_passes.operators import detection
from relax_passes.operators.resize import as_fraction, resize
from relax_passes.operators.sampling import grid_sample


def _scaled(size: Size, scale: Fraction) -> Size:
    return size * scale.numerator // scale.denominator


@converts("Resize", "Upsample")
def _resize(node: Node) -> Result:
    attrs = node.attrs
    shape = node.shape(0)
    is_old = node.op_type == "Upsample" or node.opset < 11
    axes = [node.axis(axis) for axis in attrs.get("axes", range(len(shape)))]
    old, wanted = [shape[axis] for axis in axes], node.sizes(3)
    given = None if wanted else node.values(1 if is_old else 2, "scales")
    scales = [as_fraction(scale) for scale in given or ()]
    policy = attrs.get("keep_aspect_ratio_policy", "stretch")
    if len(wanted or scales) != len(axes) or policy not in ("stretch", "not_larger", "not_smaller"):
        raise Error(f"expected a scale or a size for each of {len(axes)} axes, and a known policy")
    if wanted and policy != "stretch":
        if not is_fixed(*old, *wanted):
            raise Error("keeping the aspect ratio needs fixed sizes; fix the input shapes")
        scales = [(min if policy == "not_larger" else max)(map(Fraction, wanted, old))] * len(axes)
        wanted = [math.floor(size * scales[0] + Fraction(1, 2)) for size in old]
    coordinates = attrs.get("coordinate_transformation_mode", "asymmetric")
    corners = node.values(1) if coordinates == "tf_crop_and_resize" else None
    corners = corners or [0] * len(axes) + [1] * len(axes)
    return resize(
        node.builder,
        node.tensor(0),
        dict(zip(axes, wanted or map(_scaled, old, scales), strict=True)),
        dict(zip(axes, scales, strict=False)),
        mode=attrs["mode"].removeprefix("bi"),
        coordinates=coordinates,
        rounding=attrs.get("nearest_mode", "ceil_if_shrinking"),
        cubic_a=attrs.get("cubic_coeff_a", -0.75),
        exclude_outside=bool(attrs.get("exclude_outside")),
        antialias=bool(attrs.get("antialias")),
        regions={axis: corners[i :: len(axes)] for i, axis in enumerate(axes)},
        fill=attrs.get("extrapolation_value", 0.0),
    )


@converts("GridSample")
def _grid_sample(node: Node) -> Result:
    attrs = node.attrs
    grid = node.context.conformed(node.tensor(1), [node.shape(0)[0], *node.shape(1)[1:]])
    mode = attrs["mode"].removeprefix("bi")
    align_corners = bool(attrs["align_corners"])
    return grid_sample(node.builder, node.tensor(0), grid, mode, attrs["padding_mode"], align_corners)


@converts("RoiAlign")
def _roi_align(node: Node) -> Result:
    attrs, count = node.attrs, node.shape(1)[0]
    if len(node.shape(0)) != 4:
        raise Error(f"expected images of rank 4, not of shape {node.shape(0)}")
    node.check_indices(2, node.shape(0)[:1], allows_negative=False)
    return detection.roi_align(
        node.builder,
        node.tensor(0),
        node.context.conformed(node.tensor(1), [count, 4]),
        node.context.conformed(node.tensor(2), [count]),
        [attrs["output_height"], attrs["output_width"]],
        attrs["spatial_scale"],
        attrs["sampling_ratio"],
        is_half_pixel=attrs.get("coordinate_transformation_mode") == "half_pixel",
        takes_maximum=attrs["mode"] == "max",
    )


@converts("NonMaxSuppression")
def _non_max_suppression(node: Node) -> Result:
    images, _, count = node.shape(1)
    has_floor = node.has(4) and not same_shape(node.shape(4), [0])
    return detection.non_max_suppression(
        node.builder,
        node.context.conformed(node.tensor(0), [images, count, 4]),
        node.tensor(1),
        node.scalar(2, 0, "int64"),
        node.scalar(3, 0),
        node.scalar(4) if has_floor else None,
        bool(node.attrs["center_point_box"]),
    )
