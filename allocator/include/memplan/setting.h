#pragma once

#include <concepts>
#include <string>
#include <utility>

namespace memplan {

/// The value of an option that takes a number, or text such as "1.5G", "80%" or "auto". Empty, or
/// "off", leaves the option off.
struct Setting {
  Setting() = default;
  Setting(std::integral auto number) : text(std::to_string(number)) {}
  Setting(const char* its_text) : text(its_text) {}
  Setting(std::string its_text) : text(std::move(its_text)) {}

  bool operator==(const Setting&) const = default;

  std::string text;
};

}  // namespace memplan
