#pragma once

#include <ATen/core/ivalue.h>

#include <string>

#include "memplan/options.h"

// The Python package reaches memplan through TorchScript classes, so it needs no extension module.

namespace memplan::detail {

/// From a tuple of (name, value) tuples.
Options options_from_pairs(const c10::IValue& pairs);

/// Embeds plans in a saved model, in place. `samples` is a tuple of argument tuples.
void embed_file(const std::string& path, const c10::IValue& samples);

}  // namespace memplan::detail
