#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "memplan/export.h"

namespace memplan {

/// Running totals over finished runs, and the present state of the plans and the pool.
struct MEMPLAN_API Stats {
  using CountsByName = std::map<std::string, std::uint64_t>;

#define MEMPLAN_STAT(type, name, kind, meaning) type name = {};
#include "memplan/stat_list.h"
#undef MEMPLAN_STAT

  /// One object, with the fields' names as keys.
  std::string to_json() const;
};

}  // namespace memplan
