// Checks what a caller passes against a plan's inputs, and reads the symbolic sizes off it.
#pragma once

#include "plan/plan.h"

namespace rvk {

// Checks the count and the types of the arrays, and that their shapes can be read.
void CheckInputs(const Plan& plan, const rvk_array* inputs, size_t count);

// Checks the shapes, and gives the plan's values with those set that the inputs define.
Values BindInputs(const Plan& plan, const rvk_array* inputs);

inline Shape ShapeOf(const rvk_array& array) { return Shape(array.shape, array.shape + array.rank); }

}  // namespace rvk
