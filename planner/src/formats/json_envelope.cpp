#include "formats/json_envelope.h"

#include "formats/json_limits.h"
#include "formats/text.h"

namespace memplan {

std::uint64_t current_version_of(std::string_view format) {
  return format == "memplan-buffers" ? 1 : format == "memplan-trace" ? 2 : 3;
}

std::string_view format_of(JsonValue root) {
  if (!root.has("format") || !root["format"].string().starts_with("memplan-")) {
    throw Error("this is not a memplan file: it lacks a \"format\" such as \"memplan-trace\"");
  }
  const std::uint64_t version = root["version"].natural();
  if (version == 0) root["version"].refuse("must be at least 1");
  const std::uint64_t current_version = current_version_of(root["format"].string());
  if (version > current_version) {
    throw Error("the file has format version " + std::to_string(version) +
                ", and this memplan reads up to version " + std::to_string(current_version) +
                "; use a newer memplan");
  }
  return root["format"].string();
}

std::string in_envelope(std::string_view format, JsonMembers members,
                        std::optional<std::uint64_t> version) {
  members.insert(members.begin(),
                 {{"format", json_text(format)},
                  {"version", json_text(version.value_or(current_version_of(format)))}});
  std::string text = json_object(members) + "\n";
  check_saved_size(text, max_json_bytes);
  return text;
}

std::string hash_digits(std::uint64_t hash) {
  std::string text;
  for (int shift = 60; shift >= 0; shift -= 4) text += "0123456789abcdef"[hash >> shift & 15];
  return text;
}

std::string checked_name(std::string name) {
  if (name.size() > max_name_bytes) refuse_past(max_name_bytes, "bytes in a name");
  return name;
}

void Checksum::add_one(std::uint64_t number) {
  for (int shift = 0; shift < 64; shift += 8) add_byte(number >> shift);
}

// The quoted form is the same before and after a save has replaced bytes that are not UTF-8.
void Checksum::add_one(const std::string& name) {
  for (const char byte : json_text(checked_name(name))) add_byte(byte);
}

void Checksum::check(JsonValue root) const {
  if (root["checksum"].hash() != state_) {
    throw Error("the checksum does not match: the file was edited or damaged after it was saved");
  }
}

}  // namespace memplan
