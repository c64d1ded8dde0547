#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "sizing/form.h"

namespace memplan::detail {

/// A buffer whose size no function gives exactly, such as one that depends on data, gets a slot of
/// this many times the worst seen.
inline constexpr double inexact_margin = 1.125;

/// A constant plus two weighted forms.
struct SizeFunction {
  struct Term {
    std::uint32_t form = 0;
    double weight = 0;

    auto operator<=>(const Term&) const = default;
  };

  double constant = 0;
  std::array<Term, 2> terms;

  bool is_constant() const { return terms[0].weight == 0; }
  auto operator<=>(const SizeFunction&) const = default;
};

/// The functions of one family. Its buffers share a few dozen, so all are evaluated at once.
class SizeFunctions {
 public:
  using Id = std::uint32_t;

  /// A result is cut to this: above any machine's memory, and safe to add up for any trace.
  static constexpr std::uint64_t max_size = std::uint64_t{1} << 42;

  /// The value of each form.
  std::vector<double> forms_at(const Point& point) const;
  /// Of those values, the ones of the forms that some tensor's size follows.
  std::vector<double> of_tensors(const std::vector<double>& form_values) const;
  /// By Id. Each is at least 1.
  std::vector<std::uint64_t> sizes_from(const std::vector<double>& form_values) const;

 private:
  friend class SizeFitter;

  std::vector<Form> forms_;
  std::vector<std::uint32_t> seen_forms_;  // Of inputs, and of buffers that fitted exactly.
  std::vector<SizeFunction> functions_;
};

/// Finds the function behind the sizes that one buffer had. The points must outlive it.
class SizeFitter {
 public:
  using Id = SizeFunctions::Id;

  /// `input_forms` are those of the inputs' own sizes.
  SizeFitter(SizeFunctions& functions, const std::vector<Form>& input_forms, std::size_t variables);

  /// Exact if it can be, and otherwise above every sighting by the margin.
  Id fit(const std::vector<Sighting>& sightings);

  /// From one sighting: the size follows the largest known form that divides it, or the inputs.
  Id guess_growing(Sighting sighting);
  Id constant(std::uint64_t size) {
    return add(SizeFunction{.constant = static_cast<double>(size)});
  }
  bool is_constant(Id id) const { return functions_.functions_[id].is_constant(); }

 private:
  /// A function, and the sum of its squared errors as shares of the sizes.
  struct Fit {
    SizeFunction function;
    double error;
  };

  std::uint32_t add(const Form& form);
  Id add(const SizeFunction& function);
  SizeFunction through(std::uint32_t form, Sighting sighting) const;
  double value_at(const SizeFunction& function, const Point& point) const;
  Fit judge(const SizeFunction& function, Sightings sightings) const;
  Fit least_squares(std::optional<std::uint32_t> first, std::uint32_t second,
                    Sightings sightings) const;
  std::optional<SizeFunction> exact_product(Sightings sightings);
  std::optional<SizeFunction> scratch_space(Sightings sightings);
  std::optional<SizeFunction> exact_sum(Sightings sightings) const;
  SizeFunction envelope(Sightings sightings) const;

  SizeFunctions& functions_;
  std::vector<std::uint32_t>& seen_forms_ = functions_.seen_forms_;
  std::map<SizeFunction, Id> ids_;
  std::map<std::vector<Sighting>, Id> fitted_;
};

}  // namespace memplan::detail
