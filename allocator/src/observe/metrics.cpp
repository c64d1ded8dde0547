#include <boost/algorithm/string/replace.hpp>

#include "observe/health_json.h"
#include "observe/model_status.h"

namespace memplan::detail {
namespace {

std::string labels_of(const ModelStatus& status) {
  // The round trip replaces bytes that are not UTF-8.
  auto name = nlohmann::json::parse(text_of_json(status.label)).get<std::string>();
  boost::replace_all(name, "\\", "\\\\");
  boost::replace_all(name, "\"", "\\\"");
  boost::replace_all(name, "\n", "\\n");
  return "model=\"" + name + '"' +
         (status.process != 0 ? ",pid=\"" + std::to_string(status.process) + '"' : "");
}

std::string heading_of(const std::string& metric, StatKind kind, const std::string& meaning) {
  return "# HELP " + metric + " " + meaning + "\n# TYPE " + metric +
         (kind == StatKind::counter ? " counter\n" : " gauge\n");
}

}  // namespace

std::string format_metrics(const std::vector<ModelStatus>& statuses) {
  std::vector<std::string> labels;
  std::ranges::transform(statuses, std::back_inserter(labels), labels_of);
  std::string text;
  const auto add = [&](const std::string& metric, const std::string& its_labels, auto value) {
    text += metric + '{' + its_labels + "} " + text_of_json(value) + '\n';
  };
  for_each_number([&](auto field, const std::string& name, StatKind kind, const char* meaning) {
    const std::string metric = "memplan_" + name + (kind == StatKind::counter ? "_total" : "");
    text += heading_of(metric, kind, meaning);
    for (std::size_t i = 0; i < statuses.size(); ++i)
      add(metric, labels[i], statuses[i].stats.*field);
  });
  const std::string metric = "memplan_finding_bytes";
  text += heading_of(metric, StatKind::gauge, "One series for each finding of explain()");
  for (std::size_t i = 0; i < statuses.size(); ++i) {
    for (const Finding& finding : statuses[i].findings) {
      add(metric, labels[i] + ",kind=\"" + finding.kind + '"', finding.bytes);
    }
  }
  return text;
}

}  // namespace memplan::detail
