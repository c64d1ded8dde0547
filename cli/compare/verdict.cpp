#include "compare/verdict.h"

#include <boost/algorithm/string/join.hpp>
#include <nlohmann/json.hpp>

#include "compare/table.h"
#include "units.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

// Smaller differences in memory are no reason to choose.
constexpr double notable_bytes = 4 << 20;
constexpr double notable_memory_share = 0.1;

enum class Standing : std::uint8_t { better, worse, same, unclear };

// With several workers, latency is mostly time spent waiting for a core, so throughput decides.
std::string speed_measure(const json& results) {
  return results["workers"] > 1 ? "throughput" : "latency";
}

double speed_of(const json& arm, const std::string& measure) {
  const double ratio = arm["against_default"][measure]["ratio"];
  return measure == "throughput" ? ratio : 1 / ratio;
}

bool tells_apart(const json& ratio) {
  return ratio["conclusion"] == "lower" || ratio["conclusion"] == "higher";
}

std::string name_of(const json& arm) {
  return arm["name"] == "default" ? "the default allocator" : arm["name"].get<std::string>();
}

bool is_peer(const json& arm) {
  return arm.contains("against_default") && !arm.contains("memplan") &&
         arm["name"] != "default-again";
}

// One arm beside another, with the ratios of the first to the second.
struct Pairing {
  const json& own;
  const json& other;
  const json& ratios;
  const json& results;

  Standing speed() const {
    const std::string measure = speed_measure(results);
    const std::string conclusion = ratios[measure]["conclusion"];
    if (conclusion == "same") return Standing::same;
    if (conclusion == "inconclusive") return Standing::unclear;
    return (conclusion == "higher") == (measure == "throughput") ? Standing::better
                                                                 : Standing::worse;
  }

  Standing memory() const {
    const double ours = own["peak_rss_bytes"];
    const double theirs = other["peak_rss_bytes"];
    if (std::abs(ours - theirs) < std::max(notable_bytes, notable_memory_share * theirs) ||
        !tells_apart(ratios["peak_rss"])) {
      return Standing::same;
    }
    return ours < theirs ? Standing::better : Standing::worse;
  }

  std::string in_words() const {
    const std::string measure = speed_measure(results);
    const std::string noun = results["is_program"] ? "run time" : measure;
    const std::string reading = speed() == Standing::same      ? ", which counts as the same"
                                : speed() == Standing::unclear ? ", which is too noisy to tell"
                                                               : "";
    return " The " + noun + " of " + name_of(own) + " is " + with_interval(ratios[measure]) +
           " times that of " + name_of(other) + reading + ". At its peak, " + name_of(own) +
           " needs " + bytes_as_text(own["peak_rss_bytes"]) + " and " + name_of(other) + " needs " +
           bytes_as_text(other["peak_rss_bytes"]) + ".";
  }
};

// memplan on top of a malloc, if that is clearly faster than memplan alone.
const json& best_own_arm(const json& results) {
  const std::string measure = speed_measure(results);
  const json* best = &results["arms"][1];
  for (const json& arm : results["arms"]) {
    if (arm.contains("memplan") && arm.contains("memplan_against") &&
        tells_apart(arm["memplan_against"][measure]) &&
        speed_of(arm, measure) > speed_of(*best, measure)) {
      best = &arm;
    }
  }
  return *best;
}

struct Advice {
  std::string text;
  const json* arm = nullptr;  // The one that it names first. Null if it is too noisy to choose.
};

// Chooses between one of memplan's arms and one rival.
Advice advice_for(const Pairing& pairing, bool both_beat_the_default) {
  const std::string own = name_of(pairing.own);
  const std::string rival = name_of(pairing.other);
  const bool is_default = pairing.other["name"] == "default";
  const auto use_own = [&](const std::string& rest) {
    return Advice{(own == "memplan" ? "Switch memplan on" : "Use " + own) + rest, &pairing.own};
  };
  const auto use_rival = [&](const std::string& rest) {
    return Advice{(is_default ? "Keep " : "Use ") + rival + rest, &pairing.other};
  };
  const Standing speed = pairing.speed();
  const Standing memory = pairing.memory();
  if (speed == Standing::better) {
    if (memory == Standing::worse) return use_own(" for speed, or " + rival + " for memory.");
    return use_own(": it is faster than " + rival +
                   (memory == Standing::better ? ", and needs less memory." : "."));
  }
  if (speed == Standing::worse) {
    return use_rival(memory == Standing::better ? " for speed, or " + own + " for memory."
                                                : ": it is faster than " + own + ".");
  }
  if (memory == Standing::better) return use_own(": it needs less memory than " + rival + ".");
  if (speed == Standing::unclear) {
    if (!both_beat_the_default) return {"Too noisy to tell " + own + " from " + rival + "."};
    return use_rival(" or " + own + ": both are faster than the default allocator, and it is too " +
                     "noisy to tell which is the faster.");
  }
  if (memory == Standing::worse) return use_rival(": it is as fast, and needs less memory.");
  return use_rival((is_default ? "" : " or " + own) +
                   ": they do equally well. Only memplan can keep a memory limit.");
}

std::string peers_as_fast_as(const json& fastest, const json& results) {
  std::vector<std::string> names;
  for (const json& arm : results["arms"]) {
    if (is_peer(arm) && &arm != &fastest &&
        arm["against_fastest_peer"][speed_measure(results)]["conclusion"] == "same") {
      names.push_back(arm["name"]);
    }
  }
  if (names.empty()) return "";
  return " These read as the same in speed as " + name_of(fastest) +
         ", the fastest peer: " + boost::join(names, ", ") + ".";
}

// A sentence, and the command that it leads to.
std::pair<std::string, std::string> next_step_for(const json* arm, const json& results) {
  if (arm == nullptr) {
    return {"Compare again on a quieter machine, or with --time-budget 600 and no --rounds.", ""};
  }
  if ((*arm)["name"] == "default") {
    return {
        "Nothing needs to change. To see what a memory limit would cost, compare again with "
        "--memory-limit 80%.",
        ""};
  }
  std::string step;
  if (name_of(*arm).ends_with("static-runtime"))
    step = "Call the model through torch::jit::StaticRuntime. ";
  if (arm->contains("memplan") && is_package(results)) {
    step = "Put `auto run = memory.run(inputs);` before each call, with one memplan::ModelMemory. ";
  }
  const std::string command = (*arm)["command"];
  if (const std::size_t start = command.find("LD_PRELOAD=lib"); start != std::string::npos) {
    const std::size_t name = command.find('=', start) + 1;
    step += "Install " + command.substr(name, command.find(' ', name) - name) + ". ";
  }
  return {step + (results["is_program"] ? "Run the program like this:"
                                        : "Start your service like this:"),
          command};
}

}  // namespace

std::optional<std::size_t> fastest_peer_in(const json& results) {
  const json& arms = results["arms"];
  const std::string measure = speed_measure(results);
  std::optional<std::size_t> best;
  for (std::size_t index = 0; index < arms.size(); ++index) {
    const json& arm = arms[index];
    if (is_peer(arm) && (!best || speed_of(arm, measure) > speed_of(arms[*best], measure)))
      best = index;
  }
  return best;
}

bool is_package(const json& results) {
  return !results["inputs"].empty() && results["model"].get<std::string>().ends_with(".pt2");
}

json verdict_of(const json& results) {
  const json& arms = results["arms"];
  const auto verdict = [&](const std::string& advice, const std::string& reasons,
                           const std::pair<std::string, std::string>& next,
                           bool is_conclusive = true) {
    return json{{"advice", advice},
                {"verdict", advice + reasons},
                {"next_step", next.first},
                {"next_command", next.second},
                {"speed_measure", speed_measure(results)},
                {"is_conclusive", is_conclusive}};
  };
  if (arms[1]["status"] != "ok") {
    return verdict("memplan's arm failed, so there is no verdict.", "",
                   {"Remove the cause that its error names, and compare again.", ""});
  }
  if (arms[1]["outputs"] == "different") {
    return verdict("Do not switch memplan on: the outputs differ.", "",
                   {"Look for an operator that reads memory which it has not written, such as that "
                    "of torch.empty. With --fill-freed true, such reads give NaNs.",
                    ""});
  }
  if (arms[1]["memplan"]["stats"]["planned_bytes"] == 0) {
    return verdict("memplan planned nothing, so it cannot help yet.", "",
                   {"Remove the cause that the notes give, and compare again.", ""});
  }
  const json& own = best_own_arm(results);
  const Pairing with_default{own, arms[0], own["against_default"], results};
  const auto decide_by = [&](const Pairing& pairing, const std::string& further_reasons) {
    const Advice advice = advice_for(pairing, with_default.speed() == Standing::better);
    return verdict(advice.text, pairing.in_words() + further_reasons,
                   next_step_for(advice.arm, results), pairing.speed() != Standing::unclear);
  };
  const std::optional<std::size_t> index = fastest_peer_in(results);
  if (!index) return decide_by(with_default, "");
  // The rival is the fastest peer, unless the default does as well as that.
  const json& peer = arms[*index];
  const Pairing with_peer{own, peer, own["against_fastest_peer"], results};
  const std::string ties = peers_as_fast_as(peer, results);
  return Pairing{peer, arms[0], peer["against_default"], results}.speed() == Standing::better
             ? decide_by(with_peer, with_default.in_words() + ties)
             : decide_by(with_default, with_peer.in_words() + ties);
}

}  // namespace memplan::cli
