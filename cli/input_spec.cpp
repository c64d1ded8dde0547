#include "input_spec.h"

#include <algorithm>
#include <boost/algorithm/string.hpp>
#include <charconv>
#include <map>
#include <random>

#include "memplan/error.h"

namespace memplan::cli {
namespace {

constexpr std::size_t max_dims = 16;
constexpr std::int64_t max_input_elements = std::int64_t{1} << 31;

std::string parse_dtype(const std::string& text) {
  static const std::map<std::string, std::string> names = {
      {"float32", "float32"},   {"float", "float32"}, {"float64", "float64"}, {"double", "float64"},
      {"float16", "float16"},   {"half", "float16"},  {"int64", "int64"},     {"long", "int64"},
      {"bfloat16", "bfloat16"}, {"int32", "int32"},   {"int", "int32"},       {"int16", "int16"},
      {"int8", "int8"},         {"uint8", "uint8"},   {"bool", "bool"}};
  const auto found = names.find(boost::erase_first_copy(boost::trim_copy(text), "torch."));
  if (found == names.end()) {
    throw Error(
        "the dtype must be float32, float64, float16, bfloat16, int64, int32, int16, int8, "
        "uint8 or bool");
  }
  return found->second;
}

std::int64_t parse_size(const std::string& text) {
  const std::string digits = boost::trim_copy(text);
  std::int64_t size = 0;
  const char* const end = digits.data() + digits.size();
  const auto [rest, error] = std::from_chars(digits.data(), end, size);
  if (error != std::errc() || rest != end || size < 0 || size > max_input_elements) {
    throw Error("'" + digits + "' is not a size, such as 224, or a range, such as 96..416");
  }
  return size;
}

InputSpec::Dim parse_dim(const std::string& text) {
  const std::size_t dots = text.find("..");
  if (dots == std::string::npos) return {parse_size(text), parse_size(text)};
  const InputSpec::Dim dim{parse_size(text.substr(0, dots)), parse_size(text.substr(dots + 2))};
  if (dim.low > dim.high) throw Error("the range " + text + " is reversed");
  return dim;
}

InputSpec parse(std::string text) {
  InputSpec spec;
  if (const std::size_t colon = text.find(':'); colon != std::string::npos) {
    spec.dtype = parse_dtype(text.substr(0, colon));
    text.erase(0, colon + 1);
  }
  boost::trim_if(text, boost::is_any_of("[]() \t\r\n"));
  if (text.ends_with(',')) text.pop_back();
  if (text.empty()) throw Error("it has no sizes");
  std::vector<std::string> parts;
  boost::split(parts, text, boost::is_any_of(",x"));
  if (parts.size() > max_dims) throw Error("it has more than 16 dimensions");
  std::int64_t elements = 1;
  for (const std::string& part : parts) {
    elements *= std::max<std::int64_t>(spec.dims.emplace_back(parse_dim(part)).high, 1);
    if (elements > max_input_elements) throw Error("it has more than 2^31 elements");
  }
  return spec;
}

}  // namespace

bool InputSpec::varies() const {
  return std::ranges::any_of(dims, [](Dim dim) { return dim.low != dim.high; });
}

InputSpec parse_input_spec(std::string_view text) {
  try {
    return parse(boost::to_lower_copy(std::string(text)));
  } catch (const Error& error) {
    throw Error("--input " + std::string(text) + ": " + error.what());
  }
}

std::vector<Shape> draw_shapes(const std::vector<InputSpec>& specs, std::uint64_t seed,
                               std::uint64_t index, const RangeMap& part_of) {
  std::mt19937_64 random(seed * 0x9e3779b97f4a7c15 + index);
  std::map<InputSpec::Dim, Shape> drawn;
  std::vector<Shape> shapes;
  for (const InputSpec& spec : specs) {
    std::map<InputSpec::Dim, std::size_t> uses;
    Shape& shape = shapes.emplace_back();
    for (const InputSpec::Dim dim : spec.dims) {
      Shape& values = drawn[dim];
      const auto [low, high] = part_of(dim);
      if (uses[dim] == values.size()) values.push_back(low + random() % (high - low + 1));
      shape.push_back(values[uses[dim]++]);
    }
  }
  return shapes;
}

}  // namespace memplan::cli
