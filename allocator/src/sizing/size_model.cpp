#include "sizing/size_model.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "sizing/calls.h"

namespace memplan::detail {
namespace {

// A dozen samples cannot tell more than this many apart.
constexpr std::size_t max_variables = 32;

// Enough to pin a function down, and the time to learn grows with it.
constexpr std::size_t max_samples_compared = 24;

// Runs whose numbers of calls differ by more than this loop over some dimension.
constexpr double max_length_ratio_without_loops = 1.25;

// How far around a rarely seen buffer a twin is looked for: a few calls.
constexpr std::int64_t twin_reach = 32;

std::vector<Form> forms_of_inputs(const InputShape& shape, const Variables& variables) {
  std::vector<Form> forms;
  std::size_t dim = 0;
  for (const InputTensor& tensor : shape.tensors) {
    std::map<int, int> powers;
    for (const std::size_t end = dim + tensor.dims.size(); dim < end; ++dim) {
      if (variables.variable_of(dim) != Variables::fixed) ++powers[variables.variable_of(dim)];
    }
    Form form;
    for (const auto& [variable, power] : powers)
      form.push_back({static_cast<std::uint32_t>(variable), power});
    if (!form.empty() && std::ranges::count(forms, form) == 0) forms.push_back(std::move(form));
  }
  return forms;
}

// The sizes that each allocation of one sample, or its counterpart, had in the samples near it.
class SizeTable {
 public:
  void add_column(const Point& point, const Trace& trace,
                  const std::vector<std::uint32_t>& counterparts) {
    Column& column = columns_.emplace_back(Column{&point});
    column.sizes.reserve(counterparts.size());
    for (const std::uint32_t id : counterparts) {
      column.sizes.push_back(id != Calls::none ? trace.allocations[id].size : unseen);
    }
  }

  std::size_t columns() const { return columns_.size(); }

  std::vector<Sighting> sightings_of(std::size_t id) const {
    std::vector<Sighting> sightings;
    for (const auto& [point, sizes] : columns_) {
      if (sizes[id] != unseen) sightings.push_back({point, sizes[id]});
    }
    return sightings;
  }

  /// True if `other` had the same size wherever `id` was seen.
  bool is_twin(std::size_t id, std::size_t other) const {
    return std::ranges::all_of(columns_, [&](const Column& column) {
      return column.sizes[id] == unseen || column.sizes[id] == column.sizes[other];
    });
  }

 private:
  static constexpr std::uint64_t unseen = 0;

  struct Column {
    const Point* point;
    std::vector<std::uint64_t> sizes;
  };

  std::vector<Column> columns_;
};

// The allocations that most samples have are fitted first. The others are temporaries of one kernel
// among several, or late turns of a loop. Most of those have a twin, a buffer of the same size
// nearby, and take its function.
std::vector<SizeFunctions::Id> fit_allocations(const SizeTable& table, const Calls& calls,
                                               std::size_t count, SizeFitter& fitter) {
  std::vector<std::size_t> times_seen(count);
  for (std::size_t id = 0; id < count; ++id) times_seen[id] = table.sightings_of(id).size();
  std::vector<std::uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](auto id) { return times_seen[id]; });

  std::vector<SizeFunctions::Id> functions(count, Calls::none);
  const auto twin_of = [&](std::int64_t id) -> std::optional<SizeFunctions::Id> {
    for (std::int64_t gap = 1; gap <= twin_reach && times_seen[id] < table.columns(); ++gap) {
      for (const std::size_t other : {id - gap, id + gap}) {
        if (other < count && functions[other] != Calls::none && table.is_twin(id, other)) {
          return functions[other];
        }
      }
    }
    return {};
  };
  for (const std::uint32_t id : order) {
    const std::vector<Sighting> sightings = table.sightings_of(id);
    if (const auto twin = twin_of(id)) {
      functions[id] = *twin;
    } else if (sightings.size() == 1 && calls.is_result(id)) {
      functions[id] = fitter.guess_growing(sightings[0]);
    } else {
      // A temporary that was seen once and has no twin is most often a copy of the weights.
      functions[id] = fitter.fit(sightings);
    }
  }
  return functions;
}

}  // namespace

SizeModel fit_size_model(std::span<const std::shared_ptr<const Schedule>> samples,
                         std::span<const Position> positions, const Variables& variables) {
  SizeModel model;
  model.ids.resize(samples.size());
  if (variables.count() == 0 || variables.count() > max_variables) return model;
  const auto trace_of = [&](std::size_t index) -> const Trace& {
    return samples[index]->plan.trace;
  };
  SizeFitter fitter(model.functions, forms_of_inputs(trace_of(0).shape, variables),
                    variables.count());
  std::map<std::size_t, Calls> calls;
  for (std::size_t index = 0; index < samples.size(); ++index) {
    if (trace_of(index).events.size() <= max_events_of_sample)
      calls.emplace(index, trace_of(index));
  }

  bool loops = calls.size() < samples.size();
  for (const auto& [index, own] : calls) {
    std::vector<std::size_t> near;
    for (const auto& [other, theirs] : calls) {
      near.push_back(other);
      loops |= trace_of(index).shape.unit_dims == trace_of(other).shape.unit_dims &&
               static_cast<double>(own.count()) >
                   max_length_ratio_without_loops * static_cast<double>(theirs.count());
    }
    std::ranges::stable_sort(near, {}, [&, self = index](std::size_t other) {
      return other == self ? -1 : positions[self].distance_to(positions[other]);
    });
    near.resize(std::min(near.size(), max_samples_compared));
    std::ranges::sort(near);  // So that equal columns are fitted once for all samples.
    SizeTable table;
    for (const std::size_t other : near) {
      table.add_column(positions[other].point, trace_of(other),
                       own.counterparts_in(calls.at(other)));
    }
    model.ids[index] = fit_allocations(table, own, trace_of(index).allocations.size(), fitter);
  }

  if (!loops) return model;
  const auto fit_total = [&](auto total_of) {
    std::vector<Sighting> sightings;
    sightings.reserve(samples.size());
    for (std::size_t index = 0; index < samples.size(); ++index) {
      sightings.push_back({&positions[index].point,
                           std::max<std::uint64_t>(std::invoke(total_of, *samples[index]), 1)});
    }
    return fitter.fit(sightings);
  };
  model.totals = {fit_total(&Schedule::peak_bytes), fit_total(&Schedule::bound_bytes),
                  fit_total([](const Schedule& sample) { return sample.steps.size(); })};
  return model;
}

}  // namespace memplan::detail
