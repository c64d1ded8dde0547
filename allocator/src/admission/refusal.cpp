#include "admission/refusal.h"

#include <array>
#include <sstream>

#include "admission/queue.h"
#include "base/log.h"
#include "base/units.h"

namespace memplan::detail {
namespace {

constexpr std::size_t max_subject_length = 300;

// AOTInductor keeps nothing of an error but that a call failed. It is trivial, so that it is still
// there while its thread exits.
constinit thread_local std::array<char, 1024> latest_text{};

// The fields end the text, which is all that TorchScript passes on.
MemoryLimitError noted(std::string text, const Refusal& refusal) {
  text += std::string("[") + to_string(refusal.reason) + ": " +
          std::to_string(refusal.needed_bytes) + " bytes needed, " +
          std::to_string(refusal.available_bytes) + " available]";
  latest_text[text.copy(latest_text.data(), latest_text.size() - 1)] = '\0';
  return MemoryLimitError(text, refusal.reason, refusal.needed_bytes, refusal.available_bytes);
}

std::string cause_of(const Refusal& refusal) {
  if (refusal.reason == MemoryLimitError::Reason::exhausted) {
    return "Memory outside requests leaves no room for ordinary ones. If it has grown, as when "
           "outputs are kept with gradients on, restart the process. memplan status tells more. ";
  }
  if (refusal.answer == Wait::Answer::timed_out) {
    return "It waited past max_wait_seconds, " + in_seconds(refusal.max_wait.count()) + ". ";
  }
  if (refusal.disk_error != 0) {
    return "It could not be spilled to spill_folder: " +
           std::generic_category().message(refusal.disk_error) + ". ";
  }
  if (refusal.spill_limit > 0)
    return "spill is " + in_mebibytes(refusal.spill_limit) + ", and does not hold the rest. ";
  if (refusal.reason == MemoryLimitError::Reason::too_large)
    return "With spill, it could finish on the disk. ";
  if (refusal.answer == Wait::Answer::standstill)
    return "All requests were waiting for each other's memory. ";
  if (refusal.answer != Wait::Answer::stalled) return "";
  return "Nothing has made room for " + in_seconds(Queue::stall.count()) +
         ". If inputs are in its way, make each inside memory.request(), or set spill. ";
}

}  // namespace

// Handlers that halve a batch look for " out of memory.".
MemoryLimitError Refusal::error(const std::string& subject, const std::string& advice) const {
  std::string text =
      MemoryLimitError::prefix + (" for " + printable(subject.substr(0, max_subject_length)));
  if (limit_bytes == 0) {
    return noted(text + ": max_concurrent_runs were open. " + cause_of(*this), *this);
  }
  if (needed_bytes > 0) {
    text += std::string(", which needs ") + (needs_more ? "at least " : "") +
            in_mebibytes(needed_bytes);
  }
  text += ": out of memory. " + cause_of(*this) + "memory_limit is " + in_mebibytes(limit_bytes) +
          (is_service_limit ? " for the whole service" : "") +
          ", of which weights, caches, other code and a margin take " +
          in_mebibytes(overhead_bytes);
  if (kept_bytes > 0) text += ", and tensors outside requests " + in_mebibytes(kept_bytes);
  text += ". " + in_mebibytes(available_bytes) + " was available. " +
          (advice.empty() ? "" : advice + " ");
  return noted(text, *this);
}

std::optional<MemoryLimitError> refusal_behind(std::string_view text) {
  if (text.find(" call failed at ") != text.npos) text = latest_text.data();
  const std::size_t start = text.rfind(MemoryLimitError::prefix);
  if (start == text.npos) return {};
  const std::string message(text.substr(start, text.find('\n', start) - start));
  std::string name;
  std::uint64_t needed = 0;
  std::uint64_t available = 0;
  std::istringstream fields(message.substr(message.rfind('[') + 1));
  std::getline(fields, name, ':') >> needed;
  fields.ignore(std::ssize(message), ',') >> available;
  using enum MemoryLimitError::Reason;
  for (const auto reason : {too_large, busy, exhausted}) {
    if (name == to_string(reason)) return MemoryLimitError(message, reason, needed, available);
  }
  return {};
}

std::optional<MemoryLimitError> latest_refusal_of_thread() {
  return refusal_behind(latest_text.data());
}

void forget_latest_refusal() noexcept {
  latest_text[0] = '\0';
}

}  // namespace memplan::detail
