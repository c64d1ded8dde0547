#include "python_support.h"

#include <torch/csrc/jit/serialization/import.h>

#include "memplan/embed.h"
#include "memplan/error.h"

namespace memplan::detail {
namespace {

std::uint64_t count_of(const std::string& name, const c10::IValue& value) {
  if (value.toInt() < 0) throw Error(name + " is negative");
  return value.toInt();
}

void set_option(Options& options, const std::string& name, const c10::IValue& value) {
  if (name == "enabled") {
    options.enabled = value.toBool();
  } else if (name == "strategy") {
    options.strategy = value.toStringRef();
  } else if (name == "max_plans") {
    options.max_plans = count_of(name, value);
  } else if (name == "max_trace_events") {
    options.max_trace_events = count_of(name, value);
  } else if (name == "pool_budget") {
    options.pool_budget = count_of(name, value);
  } else if (name == "idle_seconds") {
    options.idle_seconds = value.toScalar().toDouble();
  } else if (name == "fill_freed") {
    options.fill_freed = value.toBool();
  } else if (name == "log_level") {
    options.log_level = value.toStringRef();
  } else {
    throw Error("there is no option " + name);
  }
}

}  // namespace

Options options_from_pairs(const c10::IValue& pairs) {
  Options options;
  for (const c10::IValue& pair : pairs.toTupleRef().elements()) {
    const auto& parts = pair.toTupleRef().elements();
    try {
      set_option(options, parts.at(0).toStringRef(), parts.at(1));
    } catch (const c10::Error&) {
      throw Error("the option " + parts.at(0).toStringRef() + " has a value of the wrong type");
    }
  }
  return options;
}

void embed_file(const std::string& path, const c10::IValue& samples) {
  std::vector<std::vector<c10::IValue>> requests;
  for (const c10::IValue& sample : samples.toTupleRef().elements()) {
    requests.push_back(sample.toTupleRef().elements().vec());
  }
  embed(torch::jit::load(path), requests).save(path);
}

}  // namespace memplan::detail
