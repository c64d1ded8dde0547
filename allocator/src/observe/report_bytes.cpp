#include "observe/report_bytes.h"

#include <ranges>
#include <tuple>

#include "base/hash.h"
#include "memplan/error.h"

namespace memplan::detail {
namespace {

// It changes with the layout, so that other versions' reports count as damaged.
constexpr std::uint64_t layout_version = 1;

// The end of a longer report may still follow the content, until its writer has cut the file.
struct Header {
  std::uint64_t content_bytes;
  std::uint64_t checksum;
};

// A field that is added to one of these types and not here fails to compile.
#define MEMPLAN_FIELDS(Type, ...)                       \
  template <class T>                                    \
    requires std::same_as<std::remove_const_t<T>, Type> \
  auto fields_of(T& value) {                            \
    auto& [__VA_ARGS__] = value;                        \
    return std::tie(__VA_ARGS__);                       \
  }
MEMPLAN_FIELDS(Finding, kind, bytes, cause, advice, options)
MEMPLAN_FIELDS(RequestSummary, number, name, sizes, size, estimate, peak, wait, seconds, state)
MEMPLAN_FIELDS(Scene, service, workers, share, limit, counted, room, held, kept, spilled,
               spill_peak, spill_limit, excess, stalled, waiting, present, requests)
MEMPLAN_FIELDS(Report, pid, program, exec_folder, metrics_folder, posted_at, anonymous, scene,
               findings, models)
#undef MEMPLAN_FIELDS

auto fields_of(std::convertible_to<ModelStatus> auto& model) {
  return std::tie(model.label, model.findings, model.distributions);
}

template <class Key, class Value>
auto fields_of(const std::pair<Key, Value>& entry) {
  return std::tie(entry.first, entry.second);
}

template <class T>
void write(const T& value, std::string& out) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::ranges::range<T>) {
    write(value.size(), out);
    for (const auto& item : value) write(item, out);
  } else {
    std::apply([&](const auto&... field) { (write(field, out), ...); }, fields_of(value));
  }
}

template <class T>
T read(std::string_view& in) {
  T value{};
  if constexpr (std::is_trivially_copyable_v<T>) {
    if (in.size() < sizeof value) throw Error("the report ends early");
    in.remove_prefix(in.copy(reinterpret_cast<char*>(&value), sizeof value));
  } else if constexpr (std::ranges::range<T>) {
    for (auto left = read<std::size_t>(in); left > 0; --left) {
      if constexpr (requires { typename T::key_type; }) {
        auto key = read<typename T::key_type>(in);
        value.emplace(std::move(key), read<typename T::mapped_type>(in));
      } else {
        value.push_back(read<typename T::value_type>(in));
      }
    }
  } else {
    std::apply([&]<class... Field>(Field&... field) { ((field = read<Field>(in)), ...); },
               fields_of(value));
  }
  return value;
}

}  // namespace

std::string bytes_of(const Report& report) {
  std::string content;
  write(report, content);
  std::string header;
  write(Header{content.size(), hash_of(content, layout_version)}, header);
  return header + content;
}

Report report_from(std::string_view bytes) {
  const auto [size, checksum] = read<Header>(bytes);
  bytes = bytes.substr(0, size);
  if (checksum != hash_of(bytes, layout_version)) throw Error("the report is damaged");
  return read<Report>(bytes);
}

}  // namespace memplan::detail
