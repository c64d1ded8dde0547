#include "base/split_setting.h"

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>

#include "base/options.h"
#include "memplan/error.h"

namespace memplan::detail {

SplitSetting::SplitSetting(const Options& options) {
  const std::string text = boost::to_lower_copy(boost::trim_copy(options.split_batches.text));
  is_on = options.enabled && !text.empty() && text != "off";
  if (!is_on || text == "auto") return;
  bytes = parse_count("split_batches", text);
  if (bytes == 0) {
    throw Error(
        "split_batches is 0, but must be auto or at least 1. Leave it out to split nothing");
  }
}

}  // namespace memplan::detail
