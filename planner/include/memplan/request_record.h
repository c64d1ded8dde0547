#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace memplan {

/// What a service has learned of one kind of request under a memory limit. Plan files hold these.
struct RequestRecord {
  /// The most that one request's tensors held.
  struct Tensors {
    std::vector<std::uint64_t> sizes;
    std::uint64_t bytes = 0;

    bool operator==(const Tensors&) const = default;
  };
  /// The most that one request took from malloc.
  struct Heap {
    std::uint64_t volume = 0;  ///< The product of its sizes.
    std::uint64_t bytes = 0;
    std::uint64_t returned_bytes = 0;  ///< The part that was seen to be freed again.

    bool operator==(const Heap&) const = default;
  };

  std::string name;  ///< Empty for the runs that were requests of their own.
  std::vector<Tensors> tensors;
  std::vector<Heap> heap;

  bool operator==(const RequestRecord&) const = default;
};

}  // namespace memplan
