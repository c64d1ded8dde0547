#pragma once

#include <ATen/core/ivalue.h>

namespace memplan {

/// The arguments given to forward. Only their shapes, dtypes and strides are read.
using Inputs = c10::ArrayRef<c10::IValue>;

}  // namespace memplan
