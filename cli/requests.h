#pragma once

#include "input_spec.h"
#include "job.h"

namespace memplan::cli {

/// The index of an input file, or a list with a shape for each input.
using Request = nlohmann::json;

/// The requests of a job: its input files in rotation, or shapes that its seed draws from its
/// ranges. Every kind of model and every arm gets the same ones.
class Requests {
 public:
  /// Throws Error for a bad --input.
  explicit Requests(const Job& job);

  const std::vector<InputSpec>& specs() const { return specs_; }
  bool has_ranges() const { return std::ranges::any_of(specs_, &InputSpec::varies); }
  bool vary() const { return has_ranges() || files_.size() > 1; }

  /// `part_of` may put another range in place of each.
  Request at(std::uint64_t index, const RangeMap& part_of = std::identity()) const;
  /// The request in which each dimension has the value that `value_of` picks from its range.
  Request with(const std::function<std::int64_t(InputSpec::Dim)>& value_of) const;
  /// Every file, or for ranges the largest shape, the smallest and random ones up to `count`.
  std::vector<Request> samples(int count) const;

  /// Its file, or its shapes as --input takes them.
  std::string describe(const Request& request) const;

 private:
  std::vector<InputSpec> specs_;
  std::vector<std::string> files_;
  std::uint64_t seed_;
};

}  // namespace memplan::cli
