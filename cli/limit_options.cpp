#include "limit_options.h"

#include <CLI/CLI.hpp>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>

#include "limit/limits.h"
#include "memplan/option_value.h"

namespace memplan::cli {
namespace {

constexpr std::string_view variable_prefix = "MEMPLAN_";

}  // namespace

void add_limit_options(CLI::App& command, Variables& variables) {
  const auto add = [&](const std::string& option, const char* kind, const char* help) {
    const std::string variable = std::string(variable_prefix) + boost::to_upper_copy(option);
    const auto store = [&variables, variable](const std::string& text) {
      variables[variable] = text;
    };
    command
        .add_option_function<std::string>("--" + boost::replace_all_copy(option, "_", "-"), store,
                                          help)
        ->type_name(kind)
        ->group("For memplan's arms");
  };
  add("memory_limit", "BYTES", "For the whole process, such as 1.5G or 80%");
  add("max_wait_seconds", "SECONDS", "Refuse a run that waits longer, which fails the arm");
  add("max_concurrent_runs", "N", "A number, or auto");
  add("kernel_cache", "N", "The most kernels that oneDNN keeps");
}

void check_limits(const Variables& variables) {
  Options options;
  for (const auto& [variable, text] : variables) {
    detail::set_option(options, boost::to_lower_copy(variable.substr(variable_prefix.size())),
                       text);
  }
  const detail::Limits checks_the_values(options, detail::linux_system());
}

}  // namespace memplan::cli
