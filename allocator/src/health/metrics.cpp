#include <boost/algorithm/string/replace.hpp>

#include "health/health_json.h"
#include "health/notice.h"

namespace memplan::detail {
namespace {

std::string labels_of(const Notice& notice) {
  // The round trip replaces bytes that are not UTF-8.
  auto name = nlohmann::json::parse(text_of_json(notice.label)).get<std::string>();
  boost::replace_all(name, "\\", "\\\\");
  boost::replace_all(name, "\"", "\\\"");
  boost::replace_all(name, "\n", "\\n");
  return "model=\"" + name + '"' +
         (notice.process != 0 ? ",pid=\"" + std::to_string(notice.process) + '"' : "");
}

std::string heading_of(const std::string& metric, StatKind kind, const std::string& meaning) {
  return "# HELP " + metric + " " + meaning + "\n# TYPE " + metric +
         (kind == StatKind::counter ? " counter\n" : " gauge\n");
}

}  // namespace

std::string format_metrics(const std::vector<Notice>& notices) {
  std::vector<std::string> labels;
  std::ranges::transform(notices, std::back_inserter(labels), labels_of);
  std::string text;
  const auto add = [&](const std::string& metric, const std::string& its_labels, auto value) {
    text += metric + '{' + its_labels + "} " + text_of_json(value) + '\n';
  };
  for_each_number([&](auto field, const std::string& name, StatKind kind, const char* meaning) {
    const std::string metric = "memplan_" + name + (kind == StatKind::counter ? "_total" : "");
    text += heading_of(metric, kind, meaning);
    for (std::size_t i = 0; i < notices.size(); ++i)
      add(metric, labels[i], notices[i].stats.*field);
  });
  const std::string metric = "memplan_finding_bytes";
  text += heading_of(metric, StatKind::gauge, "One series for each finding of explain()");
  for (std::size_t i = 0; i < notices.size(); ++i) {
    for (const Finding& finding : notices[i].findings) {
      add(metric, labels[i] + ",kind=\"" + finding.kind + '"', finding.bytes);
    }
  }
  return text;
}

}  // namespace memplan::detail
