#include "requests.h"

#include "memplan/trace.h"

namespace memplan::cli {

Requests::Requests(const Job& job) : files_(job.input_files), seed_(job.seed) {
  std::ranges::transform(job.input_specs, std::back_inserter(specs_), parse_input_spec);
}

Request Requests::at(std::uint64_t index, const RangeMap& part_of) const {
  if (!files_.empty()) return index % files_.size();
  return draw_shapes(specs_, seed_, index, part_of);
}

Request Requests::with(const std::function<std::int64_t(InputSpec::Dim)>& value_of) const {
  return at(0, [&](InputSpec::Dim dim) { return InputSpec::Dim{value_of(dim), value_of(dim)}; });
}

std::vector<Request> Requests::samples(int count) const {
  std::vector<Request> samples;
  samples.push_back(with(&InputSpec::Dim::high));
  if (has_ranges() && count > 1) samples.push_back(with(&InputSpec::Dim::low));
  const std::size_t wanted = has_ranges() ? static_cast<std::size_t>(count) : files_.size();
  while (samples.size() < wanted) samples.push_back(at(samples.size()));
  return samples;
}

std::string Requests::describe(const Request& request) const {
  if (request.is_number()) return files_.at(request);
  InputShape shape;
  for (const InputSpec& spec : specs_) {
    shape.tensors.push_back({spec.dtype, request.at(shape.tensors.size())});
  }
  return to_string(shape);
}

}  // namespace memplan::cli
