#include <boost/algorithm/string/replace.hpp>

#include "memplan/memory_limit_error.h"
#include "observe/health_json.h"
#include "observe/report.h"

namespace memplan::detail {
namespace {

std::string as_label(const std::string& text) {
  // The round trip replaces bytes that are not UTF-8.
  auto name = nlohmann::json::parse(text_of_json(text)).get<std::string>();
  boost::replace_all(name, "\\", "\\\\");
  boost::replace_all(name, "\"", "\\\"");
  boost::replace_all(name, "\n", "\\n");
  return '"' + name + '"';
}

std::string labels_of(const ModelStatus& status) {
  return "model=" + as_label(status.label) +
         (status.process != 0 ? ",pid=\"" + std::to_string(status.process) + '"' : "");
}

std::string heading_of(const std::string& metric, const std::string& type,
                       const std::string& meaning) {
  return "# HELP " + metric + " " + meaning + "\n# TYPE " + metric + " " + type + "\n";
}

}  // namespace

std::string format_metrics(const std::vector<Report>& reports) {
  std::vector<ModelStatus> statuses;
  for (const Report& report : reports) {
    std::vector<Finding> of_process = report.findings;  // They go with its first model.
    for (ModelStatus model : report.models) {
      if (model.has_ended) continue;
      std::ranges::move(std::exchange(of_process, {}), std::back_inserter(model.findings));
      statuses.push_back(std::move(model));
    }
  }
  std::vector<std::string> labels;
  std::ranges::transform(statuses, std::back_inserter(labels), labels_of);
  std::string text;
  const auto add = [&](const std::string& metric, const std::string& its_labels, auto value) {
    text += metric + '{' + its_labels + "} " + text_of_json(value) + '\n';
  };
  for_each_number([&](auto field, const std::string& name, StatKind kind, const char* meaning) {
    const std::string metric = "memplan_" + name + (kind == StatKind::counter ? "_total" : "");
    text += heading_of(metric, kind == StatKind::counter ? "counter" : "gauge", meaning);
    for (std::size_t i = 0; i < statuses.size(); ++i) {
      if (name != "refusals") add(metric, labels[i], statuses[i].stats.*field);
      const auto& by_reason = statuses[i].distributions.refusals;
      for (std::size_t reason = 0; name == "refusals" && reason < by_reason.size(); ++reason) {
        const char* const word = to_string(static_cast<MemoryLimitError::Reason>(reason));
        add(metric, labels[i] + ",reason=" + as_label(word), by_reason[reason]);
      }
    }
  });
  const auto add_histogram = [&](const std::string& metric, auto field, const char* meaning) {
    text += heading_of(metric, "histogram", meaning);
    for (std::size_t i = 0; i < statuses.size(); ++i) {
      const Histogram& histogram = statuses[i].distributions.*field;
      std::uint64_t count = 0;
      for (std::size_t bucket = 0; bucket < histogram.counts.size(); ++bucket) {
        const bool is_last = bucket + 1 == histogram.counts.size();
        const std::string end = is_last ? "+Inf" : text_of_json(histogram.end_of(bucket));
        add(metric + "_bucket", labels[i] + ",le=" + as_label(end),
            count += histogram.counts[bucket]);
      }
      add(metric + "_sum", labels[i], histogram.sum);
      add(metric + "_count", labels[i], count);
    }
  };
  add_histogram("memplan_request_wait_seconds", &Distributions::wait_seconds,
                "Each request's wait");
  add_histogram("memplan_request_peak_bytes", &Distributions::peak_bytes, "Each request's peak");
  const std::string metric = "memplan_finding_bytes";
  text += heading_of(metric, "gauge", "One series for each finding of explain()");
  for (std::size_t i = 0; i < statuses.size(); ++i) {
    for (const Finding& finding : statuses[i].findings) {
      add(metric, labels[i] + ",kind=" + as_label(finding.kind), finding.bytes);
    }
  }
  return text;
}

}  // namespace memplan::detail
