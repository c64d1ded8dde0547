#pragma once

#include <vector>

#include "buffer_set.h"

namespace memplan {

/// The code behind a set's buffers: from its trace, or from a CSV file's columns op and module.
struct Origins {
  explicit Origins(const BufferSet& set);

  std::vector<Origin> distinct;
  std::vector<std::uint32_t> by_buffer;
};

}  // namespace memplan
