#include "sizing/size_functions.h"

#include <cmath>

namespace memplan::detail {
namespace {

// An error that only floating point explains.
constexpr double rounding_error = 1e-10;
constexpr double exact_fit_error = rounding_error * rounding_error;

// A size follows a form only if that leaves no more than this share of a constant's error.
// Otherwise it depends on data, or on a kernel's blocking, and does not grow.
constexpr double max_unexplained_share = 0.3;

// These bound the work of one fit. Real models have a dozen forms.
constexpr std::size_t max_forms = 128;
constexpr std::size_t max_forms_in_pairs = 32;
constexpr std::size_t max_fits_searched = 4096;

// A kernel's scratch space is a tensor's worth, often for one item of the batch, plus some padding
// below this. Smaller sizes, and smaller values of a form, fit that pattern by chance.
constexpr std::uint64_t scratch_alignment = 256;
constexpr std::uint64_t min_scratch_bytes = 4096;
constexpr double min_scratch_items = 16;

Form times(Form form, std::uint32_t variable) {
  const auto same = std::ranges::find(form, variable, &Factor::variable);
  if (same != form.end()) {
    ++same->power;
  } else {
    form.push_back({variable});
    std::ranges::sort(form);
  }
  return form;
}

}  // namespace

std::vector<double> SizeFunctions::forms_at(const Point& point) const {
  std::vector<double> values;
  values.reserve(forms_.size());
  for (const Form& form : forms_) values.push_back(std::min<double>(value_of(form, point), 1e100));
  return values;
}

std::vector<double> SizeFunctions::of_tensors(const std::vector<double>& form_values) const {
  std::vector<double> values;
  values.reserve(seen_forms_.size());
  for (const std::uint32_t form : seen_forms_) values.push_back(form_values[form]);
  return values;
}

std::vector<std::uint64_t> SizeFunctions::sizes_from(const std::vector<double>& form_values) const {
  std::vector<std::uint64_t> sizes;
  sizes.reserve(functions_.size());
  for (const SizeFunction& function : functions_) {
    double size = function.constant;
    for (const auto [form, weight] : function.terms) size += weight * form_values[form];
    size = std::clamp<double>(size * (1 - rounding_error), 0, max_size - 1);
    sizes.push_back(static_cast<std::uint64_t>(size) + 1);
  }
  return sizes;
}

SizeFitter::SizeFitter(SizeFunctions& functions, const std::vector<Form>& input_forms,
                       std::size_t variables)
    : functions_(functions) {
  add(Form());
  for (const Form& form : input_forms) {
    if (const std::uint32_t id = add(form); id == seen_forms_.size() + 1) seen_forms_.push_back(id);
  }
  // Terms that a sum may need though no tensor has them alone.
  for (std::uint32_t variable = 0; variable < variables; ++variable) add(Form{{variable}});
  for (const Form& form : input_forms) {
    for (const Factor& factor : form) {
      if (functions_.forms_.size() < max_forms / 2) add(times(form, factor.variable));
    }
  }
}

std::uint32_t SizeFitter::add(const Form& form) {
  std::vector<Form>& forms = functions_.forms_;
  const auto id = static_cast<std::uint32_t>(std::ranges::find(forms, form) - forms.begin());
  if (id == forms.size()) forms.push_back(form);
  return id;
}

SizeFitter::Id SizeFitter::add(const SizeFunction& function) {
  const auto [entry, is_new] = ids_.emplace(function, ids_.size());
  if (is_new) functions_.functions_.push_back(function);
  return entry->second;
}

SizeFunction SizeFitter::through(std::uint32_t form, Sighting sighting) const {
  const double value = value_of(functions_.forms_[form], *sighting.point);
  return {.terms = {{{form, static_cast<double>(sighting.size) / value}}}};
}

double SizeFitter::value_at(const SizeFunction& function, const Point& point) const {
  double size = function.constant;
  for (const auto [form, weight] : function.terms) {
    size += weight * value_of(functions_.forms_[form], point);
  }
  return size;
}

SizeFitter::Fit SizeFitter::judge(const SizeFunction& function, Sightings sightings) const {
  double error = 0;
  for (const auto [point, size] : sightings) {
    const double share = value_at(function, *point) / static_cast<double>(size) - 1;
    error += share * share;
  }
  return {function, std::isfinite(error) ? error : HUGE_VAL};
}

// The best weights for two forms, or for the second alone.
SizeFitter::Fit SizeFitter::least_squares(std::optional<std::uint32_t> first, std::uint32_t second,
                                          Sightings sightings) const {
  double aa = 0, ab = 0, bb = 0, a1 = 0, b1 = 0;
  for (const auto [point, size] : sightings) {
    const double a =
        value_of(functions_.forms_[first.value_or(0)], *point) / static_cast<double>(size);
    const double b = value_of(functions_.forms_[second], *point) / static_cast<double>(size);
    aa += a * a, ab += a * b, bb += b * b, a1 += a, b1 += b;
  }
  if (!first) return judge({.terms = {{{second, b1 / bb}}}}, sightings);
  const double determinant = aa * bb - ab * ab;
  const SizeFunction::Term lesser = {*first, (a1 * bb - b1 * ab) / determinant};
  const SizeFunction::Term greater = {second, (b1 * aa - a1 * ab) / determinant};
  if (!(determinant > rounding_error * aa * bb && greater.weight > 0)) return {{}, HUGE_VAL};
  return judge(
      *first == 0 ? SizeFunction{lesser.weight, {greater}} : SizeFunction{0, {greater, lesser}},
      sightings);
}

std::optional<SizeFunction> SizeFitter::exact_product(Sightings sightings) {
  for (const std::uint32_t form : seen_forms_) {
    const SizeFunction function = through(form, sightings[0]);
    if (judge(function, sightings).error < exact_fit_error) return function;
  }
  if (functions_.forms_.size() >= max_forms || fitted_.size() >= max_fits_searched) return {};
  const std::optional<Form> form = find_exact_form(sightings);
  if (!form) return {};
  return through(seen_forms_.emplace_back(add(*form)), sightings[0]);
}

// One sighting is enough here, because few forms are tried. The largest that fits is taken.
std::optional<SizeFunction> SizeFitter::scratch_space(Sightings sightings) {
  const auto [point, size] = sightings[0];
  const std::uint64_t padding = size % scratch_alignment;
  if (padding == 0 || size < min_scratch_bytes || functions_.forms_.size() >= max_forms) return {};
  std::optional<Form> best;
  double largest = min_scratch_items - 1;
  const auto consider = [&](const Form& form) {
    const double items = value_of(form, *point);
    const double weight = static_cast<double>(size - padding) / items;
    const auto fits = [&](const Sighting& each) {
      return static_cast<double>(padding) + weight * value_of(form, *each.point) ==
             static_cast<double>(each.size);
    };
    if (items <= largest || weight != std::floor(weight) || !std::ranges::all_of(sightings, fits))
      return;
    largest = items;
    best = form;
  };
  for (const std::uint32_t id : seen_forms_) {
    const Form& whole = functions_.forms_[id];
    consider(whole);
    for (std::size_t left_out = 0; left_out < whole.size(); ++left_out) {
      Form part = whole;
      part.erase(part.begin() + static_cast<std::ptrdiff_t>(left_out));
      consider(part);
    }
  }
  if (!best) return {};
  SizeFunction function = through(add(*best), {point, size - padding});
  function.constant = static_cast<double>(padding);
  return function;
}

std::optional<SizeFunction> SizeFitter::exact_sum(Sightings sightings) const {
  const auto forms = static_cast<std::uint32_t>(functions_.forms_.size());
  // Two weights fit any two sightings, and a choice of forms may fit a third.
  const std::uint32_t firsts =
      sightings.size() > 3 ? std::min<std::uint32_t>(forms, max_forms_in_pairs) : 1;
  for (std::uint32_t first = 0; first < firsts && sightings.size() > 2; ++first) {
    for (std::uint32_t second = first + 1; second < (first == 0 ? forms : firsts); ++second) {
      const Fit fit = least_squares(first, second, sightings);
      if (fit.error < exact_fit_error && fit.function.terms[1].weight >= 0) return fit.function;
    }
  }
  return {};
}

SizeFunction SizeFitter::envelope(Sightings sightings) const {
  Fit best = least_squares({}, 0, sightings);
  best = {{.constant = best.function.terms[0].weight}, best.error * max_unexplained_share};
  for (const std::uint32_t form : seen_forms_) {
    for (const Fit& fit : {least_squares({}, form, sightings), least_squares(0, form, sightings)}) {
      if (fit.error < best.error - exact_fit_error && fit.function.constant >= 0) best = fit;
    }
  }
  double worst = 0;
  for (const auto [point, size] : sightings) {
    worst = std::max(worst, static_cast<double>(size) / value_at(best.function, *point));
  }
  best.function.constant *= worst * inexact_margin;
  best.function.terms[0].weight *= worst * inexact_margin;
  return best.function;
}

SizeFitter::Id SizeFitter::fit(const std::vector<Sighting>& sightings) {
  const std::uint64_t first = sightings[0].size;
  if (sightings.size() == 1) {
    if (const auto function = scratch_space(sightings)) return add(*function);
  }
  if (std::ranges::count(sightings, first, &Sighting::size) == std::ssize(sightings)) {
    return constant(first);
  }
  if (const auto found = fitted_.find(sightings); found != fitted_.end()) return found->second;
  std::optional<SizeFunction> function = exact_product(sightings);
  if (!function) function = scratch_space(sightings);
  if (!function && fitted_.size() < max_fits_searched) function = exact_sum(sightings);
  const Id id = add(function ? *function : envelope(sightings));
  fitted_.emplace(sightings, id);
  return id;
}

SizeFitter::Id SizeFitter::guess_growing(Sighting sighting) {
  if (seen_forms_.empty()) return constant(sighting.size);
  std::uint32_t best = seen_forms_.front();
  double largest = 0;
  for (const std::uint32_t form : seen_forms_) {
    const double value = value_of(functions_.forms_[form], *sighting.point);
    if (value <= largest || std::fmod(static_cast<double>(sighting.size), value) != 0) continue;
    largest = value;
    best = form;
  }
  return add(through(best, sighting));
}

}  // namespace memplan::detail
