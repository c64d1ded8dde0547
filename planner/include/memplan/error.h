#pragma once

#include <stdexcept>

#include "memplan/export.h"

namespace memplan {

/// Bad input, a refused file or a failed write. The message is meant for the user.
class MEMPLAN_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace memplan
