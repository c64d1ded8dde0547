#include "option_flags.h"

#include <CLI/CLI.hpp>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>

#include "base/options.h"
#include "room/limits.h"

namespace memplan::cli {
namespace {

constexpr std::string_view variable_prefix = "MEMPLAN_";

}  // namespace

void add_option_flags(CLI::App& command, Variables& variables) {
  const std::map<std::string, std::string> limits = {
      {"memory_limit", "For the whole process, such as 1.5G or 80%"},
      {"max_wait_seconds", "Refuse a run that waits longer"},
      {"max_concurrent_runs", "A number, or auto"},
      {"split_batches", "Serve large batches in parts of these bytes, or auto"},
      {"kernel_cache", "The most kernels that oneDNN keeps"}};
  const auto add = [&](const std::string& option) {
    const std::string flag = "--" + boost::replace_all_copy(option, "_", "-");
    if (command.get_option_no_throw(flag) != nullptr) return;
    const auto limit = limits.find(option);
    const std::string variable = std::string(variable_prefix) + boost::to_upper_copy(option);
    const auto store = [&variables, variable](const std::string& text) {
      variables[variable] = text;
    };
    command
        .add_option_function<std::string>(flag, store,
                                          limit != limits.end() ? limit->second : "As " + variable)
        ->type_name("VALUE")
        ->group("memplan's options");
  };
#define MEMPLAN_OPTION(type, field, initial) add(#field);
#include "memplan/option_list.h"
#undef MEMPLAN_OPTION
}

void check_option_flags(const Variables& variables) {
  Options options;
  for (const auto& [variable, text] : variables) {
    detail::set_option_from_text(
        options, boost::to_lower_copy(variable.substr(variable_prefix.size())), text);
  }
  detail::check_options(options);
  const detail::Limits checks_the_values(options, detail::linux_system());
}

}  // namespace memplan::cli
