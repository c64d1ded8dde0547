#include "compare/verdict.h"

#include <nlohmann/json.hpp>

#include "units.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

// Smaller differences in memory are no reason to choose.
constexpr double notable_bytes = 4e6;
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

// One of memplan's arms beside another arm.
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

  std::string in_words(const std::string& others_name) const {
    const std::string measure = speed_measure(results);
    const json& ratio = ratios[measure];
    const std::string noun = results["is_program"] ? "run time" : measure;
    const std::string figure = speed() == Standing::same ? "the same " + noun
                               : speed() == Standing::unclear
                                   ? "a " + noun + " that is too noisy to tell apart"
                                   : fixed(std::abs(ratio["ratio"].get<double>() - 1) * 100, 0) +
                                         "% " + ratio["conclusion"].get<std::string>() + " " + noun;
    return " Against " + others_name + ", " + own["name"].get<std::string>() + " has " + figure +
           " (" + fixed(ratio["low"], 2) + " to " + fixed(ratio["high"], 2) +
           " times), and needs " + megabytes(own["peak_rss_bytes"]) +
           " at its peak where that needs " + megabytes(other["peak_rss_bytes"]) + ".";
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

// Between memplan and one rival: the fastest peer, unless the default does as well.
std::string advice_for(const Pairing& pairing) {
  const std::string own = pairing.own["name"];
  const std::string other = pairing.other["name"];
  const bool is_default = other == "default";
  const std::string rival = is_default ? "the default allocator" : other;
  const std::string use_own = own == "memplan" ? "Switch memplan on" : "Use " + own;
  const std::string use_rival = (is_default ? "Keep " : "Use ") + rival;
  const Standing speed = pairing.speed();
  const Standing memory = pairing.memory();
  if (speed == Standing::better) {
    return use_own + (memory == Standing::worse ? " for speed, or " + rival + " for memory."
                      : memory == Standing::better
                          ? ": it is faster than " + rival + ", and needs less memory."
                          : ": it is faster than " + rival + ".");
  }
  if (speed == Standing::worse) {
    return use_rival + (memory == Standing::better ? " for speed, or " + own + " for memory."
                                                   : ": it is faster than " + own + ".");
  }
  if (memory == Standing::better) return use_own + ": it needs less memory than " + rival + ".";
  if (speed == Standing::unclear) return "Too noisy to tell " + own + " from " + rival + ".";
  if (memory == Standing::worse) return use_rival + ": it is as fast, and needs less memory.";
  return (is_default ? use_rival : "Use " + own + " or " + rival) +
         ": they do equally well. Only memplan can keep a memory limit.";
}

}  // namespace

std::optional<std::size_t> fastest_peer_in(const json& results) {
  const json& arms = results["arms"];
  const std::string measure = speed_measure(results);
  std::optional<std::size_t> best;
  for (std::size_t index = 0; index < arms.size(); ++index) {
    const json& arm = arms[index];
    const bool is_peer = arm.contains("against_default") && !arm.contains("memplan") &&
                         arm["name"] != "default-again";
    if (is_peer && (!best || speed_of(arm, measure) > speed_of(arms[*best], measure))) best = index;
  }
  return best;
}

json verdict_of(const json& results) {
  const json& arms = results["arms"];
  const auto verdict = [&](const std::string& advice, const std::string& reasons,
                           bool is_conclusive) {
    return json{{"advice", advice},
                {"verdict", advice + reasons},
                {"speed_measure", speed_measure(results)},
                {"is_conclusive", is_conclusive}};
  };
  if (arms[1]["status"] != "ok")
    return verdict("memplan's arm failed, so there is no verdict.", "", true);
  if (arms[1]["outputs"] == "different") {
    return verdict("Do not switch memplan on: the outputs differ.", "", true);
  }
  if (arms[1]["memplan"]["stats"]["planned_bytes"] == 0) {
    return verdict("memplan planned nothing, so it cannot help yet.", " The notes say why.", true);
  }
  const json& own = best_own_arm(results);
  const Pairing with_default{own, arms[0], own["against_default"], results};
  std::string advice = advice_for(with_default);
  std::string reasons = with_default.in_words("the default allocator");
  bool is_conclusive = with_default.speed() != Standing::unclear;
  if (const std::optional<std::size_t> index = fastest_peer_in(results)) {
    const json& peer = arms[*index];
    const Pairing with_peer{own, peer, own["against_fastest_peer"], results};
    const Pairing peer_with_default{peer, arms[0], peer["against_default"], results};
    if (peer_with_default.speed() == Standing::better) {
      advice = advice_for(with_peer);
      is_conclusive = with_peer.speed() != Standing::unclear;
      if (with_peer.speed() == Standing::unclear && with_peer.memory() != Standing::better &&
          with_default.speed() == Standing::better) {
        advice = "Use " + own["name"].get<std::string>() + " or " +
                 peer["name"].get<std::string>() +
                 ": both are faster than the default allocator, and it is too noisy to tell which "
                 "is the faster.";
      }
    }
    reasons += with_peer.in_words(peer["name"].get<std::string>() + ", the fastest peer");
  }
  if (!is_conclusive) {
    reasons +=
        " To tell, run again on a quieter machine, or with a larger --time-budget and no --rounds.";
  }
  return verdict(advice, reasons, is_conclusive);
}

}  // namespace memplan::cli
