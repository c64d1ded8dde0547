#include "formats/json_document.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <set>

#include "formats/json_limits.h"
#include "formats/text.h"

namespace memplan {
namespace {

using nlohmann::json;

struct PackedEvent {
  std::uint64_t size;
  std::uint32_t number;  // An origin, an allocation or a node.
  std::uint32_t kind;
};

PackedEvent pack(JsonValue event) {
  const std::vector<JsonValue> items = event.items();
  const std::string_view tag = items.empty() ? std::string_view() : items[0].string();
  if (tag != "a" && tag != "f" && tag != "n") event.refuse(R"(must start with "a", "f" or "n")");
  if (const std::size_t count = tag == "a" ? 3 : 2; items.size() != count) event.items(count);
  using enum Event::Kind;
  return {tag == "a" ? items[1].natural(max_arena_bytes) : 0,
          static_cast<std::uint32_t>(items.back().natural(UINT32_MAX)),
          static_cast<std::uint32_t>(tag == "a"   ? allocate
                                     : tag == "f" ? free
                                                  : node)};
}

// The parser's callback. A list of events becomes a binary value, which no text can give. If an
// event is bad, that value has a subtype and holds the complaint, since a newer version may be why.
class Sifter {
 public:
  bool keeps(json::parse_event_t event, json& parsed) {
    using enum json::parse_event_t;
    if (event == key) {
      key_ = parsed.get_ref<std::string&>();
      if (!open_.back().keys.insert(key_).second)
        throw Error("an object has " + excerpt(key_) + " twice");
      return true;
    }
    const bool is_events = std::exchange(key_, {}) == "events" && event == array_start;
    if (event == array_start || event == object_start) {
      open_.push_back({.is_list = event == array_start, .is_events = is_events});
      return true;
    }
    if (event != value) close(parsed);
    if (open_.empty()) return true;
    Container& parent = open_.back();
    if (parent.is_events) return add_event(parent, parsed), false;
    // After each object, the parser searches the list that it is in. So they wait outside.
    if (!parent.is_list || event != object_end) return true;
    parent.objects.push_back(std::move(parsed));
    return false;
  }

  bool has_begun() const { return !open_.empty(); }

 private:
  struct Container {
    bool is_list;
    bool is_events;
    std::set<std::string> keys = {};
    std::vector<json> objects = {};
    json::binary_t events = {};
  };

  void close(json& parsed) {
    Container& done = open_.back();
    for (json& object : done.objects) parsed.push_back(std::move(object));
    if (done.is_events) parsed = json(std::move(done.events));
    open_.pop_back();
  }

  static void add_event(Container& list, const json& event) {
    if (list.events.has_subtype()) return;
    try {
      const PackedEvent packed = pack(JsonValue(event));
      list.events.resize(list.events.size() + sizeof packed);
      std::memcpy(&*(list.events.end() - sizeof packed), &packed, sizeof packed);
    } catch (const Error& error) {
      std::string_view fault = error.what();
      if (!fault.starts_with('[')) fault.remove_prefix(std::string_view("the top level").size());
      const std::string complaint =
          "[" + std::to_string(list.events.size() / sizeof(PackedEvent)) + "]" + std::string(fault);
      list.events = json::binary_t({complaint.begin(), complaint.end()}, 1);
    }
  }

  std::vector<Container> open_;
  std::string key_;
};

// Found by a search, so that values need not carry it.
std::optional<std::string> place_of(const json& value, const json& within) {
  if (&value == &within) return "";
  if (!within.is_structured()) return {};
  for (const auto& item : within.items()) {
    if (const auto rest = place_of(value, item.value())) {
      return (within.is_array() ? "[" + item.key() + "]" : "." + item.key()) + *rest;
    }
  }
  return {};
}

std::string name_of_place(const json& value, const json& root) {
  const std::string place = place_of(value, root).value_or("");
  return place.empty() ? "the top level" : place.substr(place.starts_with('.') ? 1 : 0);
}

}  // namespace

json parse_json(std::string_view text) {
  check_json_limits(text);
  Sifter sifter;
  try {
    return json::parse(text, [&](int /*depth*/, json::parse_event_t event, json& parsed) {
      return sifter.keeps(event, parsed);
    });
  } catch (const json::parse_error& error) {
    if (error.byte > text.size()) {
      throw Error(sifter.has_begun() ? "the JSON ends early: the file is truncated"
                                     : "the file holds no JSON value");
    }
    const std::string_view before = text.substr(0, error.byte - 1);
    throw Error("not valid JSON in UTF-8 at line " +
                std::to_string(std::ranges::count(before, '\n') + 1) + ", column " +
                std::to_string(error.byte - (before.rfind('\n') + 1)) +
                (sifter.has_begun() ? "" : "; if this is CSV, end its name in .csv"));
  } catch (const json::out_of_range&) {
    throw Error("the JSON holds a number that is too large for any type");
  }
}

std::uint64_t JsonValue::natural(std::uint64_t max) const {
  if (!value_->is_number_unsigned() || value_->get<std::uint64_t>() > max) {
    refuse("must be a whole number in plain digits, from 0 to " + std::to_string(max));
  }
  return *value_;
}

std::int64_t JsonValue::integer() const {
  if (value_->is_number_unsigned()) return static_cast<std::int64_t>(natural(INT64_MAX));
  if (!value_->is_number_integer()) refuse("must be a whole number of 64 bits");
  return *value_;
}

std::uint64_t JsonValue::hash() const {
  const std::string& digits = string();
  const char* const last = digits.data() + digits.size();
  std::uint64_t value = 0;
  if (digits.size() != 16 || std::from_chars(digits.data(), last, value, 16).ptr != last) {
    refuse("must be 16 hexadecimal digits");
  }
  return value;
}

const std::string& JsonValue::string() const {
  if (!value_->is_string()) refuse("must be a string");
  return value_->get_ref<const std::string&>();
}

JsonValue JsonValue::operator[](const char* key) const {
  if (!value_->is_object()) refuse("must be an object");
  if (!has(key)) refuse("lacks " + excerpt(key));
  return {*root_, value_->at(key)};
}

void JsonValue::allow_only(std::initializer_list<std::string_view> keys) const {
  if (!value_->is_object()) refuse("must be an object");
  for (const auto& item : value_->items()) {
    if (std::ranges::count(keys, item.key()) == 0)
      refuse("has the unknown member " + excerpt(item.key()));
  }
}

std::vector<JsonValue> JsonValue::items() const {
  if (!value_->is_array()) refuse("must be a list");
  std::vector<JsonValue> all;
  all.reserve(value_->size());
  for (const json& item : *value_) all.push_back({*root_, item});
  return all;
}

std::vector<JsonValue> JsonValue::items(std::size_t count) const {
  if (value_->size() != count) refuse("must be a list of " + std::to_string(count) + " items");
  return items();
}

void JsonValue::add_events_to(Trace& trace) const {
  if (!value_->is_binary()) refuse("must be a list");
  const json::binary_t& bytes = value_->get_binary();
  if (bytes.has_subtype()) {
    throw Error(name_of_place(*value_, *root_) + std::string(bytes.begin(), bytes.end()));
  }
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(PackedEvent)) {
    PackedEvent packed{};
    std::memcpy(&packed, &bytes[at], sizeof packed);
    Event& event =
        trace.events.emplace_back(Event{static_cast<Event::Kind>(packed.kind), packed.number});
    if (event.kind != Event::Kind::allocate) continue;
    event.id = static_cast<std::uint32_t>(trace.allocations.size());
    trace.allocations.push_back({packed.size, packed.number});
  }
}

void JsonValue::refuse(const std::string& fault) const {
  throw Error(name_of_place(*value_, *root_) + " " + fault);
}

std::string json_text(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::string json_list(std::size_t count, const std::function<json(std::size_t)>& item_at) {
  constexpr std::size_t items_in_part = 1024;
  std::string text;
  for (std::size_t first = 0; first < count; first += items_in_part) {
    json part = json::array();
    while (part.size() < std::min(items_in_part, count - first))
      part.push_back(item_at(first + part.size()));
    const std::string listed = json_text(part);
    text.append(text.empty() ? "[" : ",\n").append(listed, 1, listed.size() - 2);
    check_saved_size(text, max_json_bytes);
  }
  return text.empty() ? "[]" : std::move(text) + "]";
}

std::string json_object(const JsonMembers& members) {
  std::string text;
  for (const auto& [key, value] : members) {
    text.append(text.empty() ? "{" : ",\n").append(json_text(key)).append(":").append(value);
  }
  return std::move(text) + "}";
}

}  // namespace memplan
