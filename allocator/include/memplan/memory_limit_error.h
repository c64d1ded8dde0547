#pragma once

#include "memplan/error.h"
#include "memplan/export.h"

namespace memplan {

/// A request was refused: it cannot fit in memory_limit, or it waited past max_wait_seconds. The
/// process can go on serving. The message starts with `prefix`, which is all that is left of the
/// type once the error has passed through TorchScript's interpreter.
class MEMPLAN_API MemoryLimitError : public Error {
 public:
  static constexpr const char* prefix = "memplan refused a request";

  using Error::Error;
};

}  // namespace memplan
