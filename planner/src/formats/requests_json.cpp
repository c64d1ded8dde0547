#include "formats/requests_json.h"

#include "memplan/error.h"

namespace memplan {
namespace {

constexpr std::size_t max_request_kinds = 1024;
constexpr std::size_t max_request_samples = 1024;
constexpr std::size_t max_request_sizes = 32;
constexpr std::uint64_t max_request_number = std::uint64_t{1} << 52;

}  // namespace

std::string write_requests(const std::vector<RequestRecord>& requests) {
  using nlohmann::json;
  return json_list(requests.size(), [&](std::size_t index) {
    json tensors = json::array();
    json heap = json::array();
    for (const auto& [sizes, bytes] : requests[index].tensors) {
      tensors.push_back(json::array({sizes, bytes}));
    }
    for (const auto& [volume, bytes, returned_bytes] : requests[index].heap) {
      heap.push_back(json::array({volume, bytes, returned_bytes}));
    }
    return json{{"name", checked_name(requests[index].name)}, {"tensors", tensors}, {"heap", heap}};
  });
}

std::vector<RequestRecord> read_requests(JsonValue list) {
  std::vector<RequestRecord> requests;
  for (const JsonValue entry : list.items()) {
    entry.allow_only({"name", "tensors", "heap"});
    RequestRecord& record = requests.emplace_back(RequestRecord{entry["name"].string()});
    for (const JsonValue sample : entry["tensors"].items()) {
      const std::vector<JsonValue> parts = sample.items(2);
      record.tensors.push_back({{}, parts[1].natural(max_request_number)});
      for (const JsonValue size : parts[0].items()) {
        record.tensors.back().sizes.push_back(size.natural());
      }
    }
    for (const JsonValue sample : entry["heap"].items()) {
      const std::vector<JsonValue> parts = sample.items(3);
      record.heap.push_back({parts[0].natural(), parts[1].natural(max_request_number),
                             parts[2].natural(max_request_number)});
    }
  }
  return requests;
}

void add_requests_to(Checksum& sum, const std::vector<RequestRecord>& requests) {
  const auto check = [](std::size_t count, std::size_t most, const std::string& what) {
    if (count > most)
      throw Error("there are more than the limit of " + std::to_string(most) + what);
  };
  check(requests.size(), max_request_kinds, " kinds of request");
  for (const auto& [name, tensors, heap] : requests) {
    check(tensors.size() + heap.size(), max_request_samples, " samples of one kind of request");
    sum.add(name, tensors.size(), heap.size());
    for (const auto& [sizes, bytes] : tensors) {
      check(sizes.size(), max_request_sizes, " sizes of a request");
      sum.add(sizes.size(), bytes);
      for (const std::uint64_t size : sizes) sum.add(size);
    }
    for (const auto& [volume, bytes, returned_bytes] : heap) sum.add(volume, bytes, returned_bytes);
  }
}

}  // namespace memplan
