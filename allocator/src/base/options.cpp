#include "base/options.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/join.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <map>
#include <variant>

#include "base/log.h"
#include "memplan/error.h"
#include "memplan/option_value.h"
#include "memplan/strategy.h"
#include "memplan/suite.h"

namespace memplan::detail {
namespace {

struct Option {
  const char* name;
  std::variant<bool Options::*, std::uint64_t Options::*, double Options::*, std::string Options::*,
               Setting Options::*>
      field;
};

constexpr std::array option_table = {
#define MEMPLAN_OPTION(type, field, initial) Option{#field, &Options::field},
#include "memplan/option_list.h"
#undef MEMPLAN_OPTION
};

// Each returns null, or what it expected.
const char* parse(const std::string& text, bool& value) {
  const std::string word = boost::to_lower_copy(text);
  value = word == "1" || word == "true" || word == "on" || word == "yes";
  const bool is_false = word == "0" || word == "false" || word == "off" || word == "no";
  return value || is_false ? nullptr : "1 or 0";
}

const char* parse(const std::string& text, std::uint64_t& value) {
  const char* const expected = "a whole number, or a number with K, M or G for powers of 1024";
  const std::map<std::string, int> shifts = {{"", 0},    {"k", 10},  {"ki", 10},  {"kib", 10},
                                             {"m", 20},  {"mi", 20}, {"mib", 20}, {"g", 30},
                                             {"gi", 30}, {"gib", 30}};
  const char* const end = text.data() + text.size();
  auto [rest, error] = std::from_chars(text.data(), end, value);
  double fraction = 0;
  const bool has_fraction = *rest == '.';
  if (has_fraction) rest = std::from_chars(rest, end, fraction, std::chars_format::fixed).ptr;
  const auto shift = shifts.find(boost::to_lower_copy(boost::trim_copy(std::string(rest))));
  if (error != std::errc() || shift == shifts.end() || value > UINT64_MAX >> shift->second ||
      (has_fraction && (shift->second == 0 || fraction >= 1))) {
    return expected;
  }
  value =
      (value << shift->second) + static_cast<std::uint64_t>(std::ldexp(fraction, shift->second));
  return nullptr;
}

const char* parse(const std::string& text, double& value) {
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && *rest == '\0' ? nullptr : "a number";
}

const char* parse(const std::string& text, std::string& value) {
  value = text;
  return nullptr;
}

const char* parse(const std::string& text, Setting& value) {
  value = text;
  return nullptr;
}

void parse_or_throw(const std::string& source, const std::string& text, auto& value) {
  if (const char* const expected = parse(text, value)) {
    throw Error(source + " is '" + text + "', but must be " + expected);
  }
}

void set_from_text(const Option& option, Options& options, const std::string& source,
                   const std::string& text) {
  std::visit([&](auto field) { parse_or_throw(source, text, options.*field); }, option.field);
}

const Option& option_named(const std::string& name) {
  const auto* const option = std::ranges::find(option_table, name, &Option::name);
  if (option == option_table.end()) throw Error("there is no option " + name);
  return *option;
}

void apply_variable(const Option& option, Options& options) {
  const std::string variable = "MEMPLAN_" + boost::to_upper_copy(std::string(option.name));
  const char* const raw = std::getenv(variable.c_str());
  const std::string text = boost::trim_copy(std::string(raw != nullptr ? raw : ""));
  if (!text.empty()) set_from_text(option, options, variable, text);
}

}  // namespace

std::uint64_t parse_count(const std::string& source, const std::string& text) {
  std::uint64_t count = 0;
  parse_or_throw(source, boost::trim_copy(text), count);
  return count;
}

double parse_number(const std::string& source, const std::string& text) {
  double number = 0;
  parse_or_throw(source, boost::trim_copy(text), number);
  return number;
}

void set_option(Options& options, const std::string& name, const OptionValue& value) {
  const Option& option = option_named(name);
  const auto set = [&]<class Field, class Given>(Field Options::* field, const Given& given) {
    constexpr bool is_count = std::is_same_v<Field, std::uint64_t>;
    if constexpr (is_count && std::is_same_v<Given, std::int64_t>) {
      if (given < 0) throw Error(name + " is negative");
      options.*field = given;
    } else if constexpr (std::is_same_v<Field, Setting> && std::is_same_v<Given, std::int64_t>) {
      options.*field = Setting(given);
    } else if constexpr (std::is_same_v<Field, Setting> && std::is_same_v<Given, double>) {
      // As 1.5 * 2**30 is in Python. A small one is more likely a share that lacks its "%".
      if (!(given >= 1 && given < 0x1p63))
        throw Error(name + " must be a count, or text such as \"80%\"");
      options.*field = static_cast<std::int64_t>(given);
    } else if constexpr (!std::is_same_v<Field, bool> && std::is_same_v<Given, std::string>) {
      set_from_text(option, options, name, given);
    } else if constexpr (std::is_same_v<Field, Given> ||
                         (std::is_same_v<Field, double> && std::is_arithmetic_v<Given>)) {
      options.*field = given;
    } else {
      throw Error("the option " + name + " has a value of the wrong type");
    }
  };
  std::visit(set, option.field, value);
}

bool takes_setting(const std::string& name) {
  const auto* const option = std::ranges::find(option_table, name, &Option::name);
  return option != option_table.end() && std::holds_alternative<Setting Options::*>(option->field);
}

void set_option_from_text(Options& options, const std::string& name, const std::string& text) {
  set_from_text(option_named(name), options, name, boost::trim_copy(text));
}

Options resolve_options(Options options) {
  for (const Option& option : option_table) apply_variable(option, options);
  check_options(options);
  return options;
}

void check_options(Options& options) {
  const auto names = strategy_names();
  if (options.strategy != "suite" && std::ranges::count(names, options.strategy) == 0) {
    throw Error("strategy is '" + options.strategy + "', but must be suite or one of " +
                boost::join(names, ", "));
  }
  if (options.max_plans == 0) throw Error("max_plans is 0, but must be at least 1");
  if (!(options.idle_seconds >= 0)) {
    throw Error("idle_seconds is " + std::to_string(options.idle_seconds) +
                ", but must be at least 0");
  }
  boost::to_lower(options.log_level);
  const Log checks_the_level(options);
}

}  // namespace memplan::detail
