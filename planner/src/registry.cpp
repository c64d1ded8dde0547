// The registry has no lock and is never destroyed, so it works after fork() and during exit.

#include "registry.h"

#include <algorithm>
#include <atomic>

#include "memplan/error.h"
#include "strategies/built_in.h"

namespace memplan {
namespace {

template <auto plan, auto... settings>
class BuiltIn final : public Strategy {
 public:
  Solution solve(const Problem& problem) const override { return plan(problem, settings...); }
};

template <typename T>
union Immortal {
  constexpr Immortal() : value() {}
  ~Immortal() {}
  T value;
};

template <auto plan, auto... settings>
constinit const Immortal<BuiltIn<plan, settings...>> built_in;

struct Registration {
  std::string name;
  std::unique_ptr<const Strategy> strategy;
  const Registration* earlier = nullptr;
};

constinit std::atomic<const Registration*> newest = nullptr;

std::vector<NamedStrategy> strategies_up_to(const Registration* registration) {
  using enum GreedyOrder;
  using enum GapChoice;
  // The sweep is first because it always finishes; the rest are in order of promise.
  std::vector<NamedStrategy> all = {
      {"linear-scan", &built_in<plan_linear_scan>.value, Role::opening},
      {"greedy-size", &built_in<plan_greedy, size, first>.value, Role::opening},
      {"greedy-breadth", &built_in<plan_greedy, breadth, smallest>.value, Role::regular},
      {"greedy-lifetime", &built_in<plan_greedy, lifetime, first>.value},
      {"greedy-size-smallest-gap", &built_in<plan_greedy, size, smallest>.value},
      {"greedy-lifetime-smallest-gap", &built_in<plan_greedy, lifetime, smallest>.value},
      {"storage-groups", &built_in<plan_storage_groups>.value},
      {"naive", &built_in<plan_naive>.value}};
  for (const auto ours = std::ssize(all); registration; registration = registration->earlier) {
    all.insert(all.begin() + ours,
               {registration->name, registration->strategy.get(), Role::regular});
  }
  all.push_back({"reorder", &built_in<plan_by_reordering>.value, Role::improver});
  all.push_back({"exact", &built_in<plan_exact>.value, Role::search});
  return all;
}

}  // namespace

std::vector<NamedStrategy> all_strategies() {
  // Acquires the registrations that register_strategy released.
  return strategies_up_to(newest.load(std::memory_order_acquire));
}

void register_strategy(std::string name, std::unique_ptr<const Strategy> strategy) {
  if (name.empty() || !strategy) throw Error("a strategy needs a name and an implementation");
  std::unique_ptr<Registration> added(new Registration{std::move(name), std::move(strategy)});
  added->earlier = newest.load(std::memory_order_acquire);
  do {
    if (added->name == "suite" || std::ranges::count(strategies_up_to(added->earlier), added->name,
                                                     &NamedStrategy::name) > 0) {
      throw Error("the strategy name '" + added->name + "' is taken");
    }
  } while (!newest.compare_exchange_weak(added->earlier, added.get(), std::memory_order_acq_rel));
  std::ignore = added.release();
}

std::vector<std::string> strategy_names() {
  std::vector<std::string> names;
  for (const NamedStrategy& entry : all_strategies()) names.emplace_back(entry.name);
  return names;
}

}  // namespace memplan
