#pragma once

#include <algorithm>
#include <array>
#include <boost/intrusive/list.hpp>
#include <numeric>
#include <unordered_map>

#include "admission/reservation.h"

namespace memplan::detail {

/// Which request holds each large tensor and arena, so that a free on any thread finds it. The
/// gate's lock guards it.
struct Holdings {
  using Hook =
      boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
  struct Holding : Hook {
    std::uint64_t size = 0;
    Reservation* request = nullptr;  ///< It counts only while the holding is in that one's list.
    bool is_pooled = true;
    bool is_spilled = false;
    bool is_inherited = false;  ///< A request of the parent process held it.
  };
  using List = boost::intrusive::list<Holding, boost::intrusive::constant_time_size<false>>;

  /// Of the few largest that no request holds.
  std::uint64_t bytes_of_a_few_kept() const {
    std::array<std::uint64_t, 8> largest{};
    for (const auto& [key, holding] : by_key) {
      std::uint64_t& least = *std::ranges::min_element(largest);
      if (!holding.is_linked() && !holding.is_spilled) least = std::max(least, holding.size);
    }
    return std::reduce(largest.begin(), largest.end());
  }

  std::unordered_map<const void*, Holding> by_key;
};

}  // namespace memplan::detail
