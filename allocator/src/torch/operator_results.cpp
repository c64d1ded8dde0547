#include "operator_results.h"

#include <ATen/core/TensorBase.h>
#include <c10/core/CPUAllocator.h>

#include "base/hash.h"

namespace memplan::detail {
namespace {

// More calls than this fill oneDNN's cache anyway.
constexpr std::size_t max_calls_told_apart = 1024;

// The kernels that oneDNN may make for one call: its own, and those that reorder its operands.
std::uint64_t kernels_of(std::string_view op, const c10::TensorImpl& result) {
  if (op.starts_with("aten::mkldnn_rnn")) return 8;
  if (op.starts_with("aten::mkldnn_") || op.starts_with("mkldnn") || op.starts_with("onednn::") ||
      op.starts_with("quantized::conv")) {
    return 4;
  }
  if (op == "aten::gelu") return 1;
  const bool is_narrow = result.dtype() == at::kBFloat16 || result.dtype() == at::kHalf;
  return is_narrow && op.starts_with("aten::") && op.ends_with("mm") ? 2 : 0;
}

}  // namespace

// A call from TorchScript leaves its results on top of the whole stack.
void OperatorResults::note(const at::RecordFunction& call, bool is_outermost) noexcept try {
  if (call.outputs().empty() || !call.outputs().back().isTensor()) return;
  const c10::TensorImpl& result = *call.outputs().back().unsafeToTensorImpl();
  if (result.is_python_dispatch() || result.key_set().has(c10::DispatchKey::NestedTensor)) return;
  const std::string_view op = call.name();
  if (const std::uint64_t count = kernels_of(op, result)) {
    // The result before it stands in for its input.
    std::uint64_t sizes = std::hash<std::string_view>()(op);
    for (const std::int64_t size : result.sizes()) mix(sizes, size);
    std::uint64_t key = std::exchange(latest_result_, sizes);
    mix(key, sizes);
    if (calls_with_kernels_.size() < max_calls_told_apart &&
        calls_with_kernels_.insert(key).second) {
      kernels_.fetch_add(count, std::memory_order_relaxed);
    }
  }
  // Autocast switches gradients on to cache a weight, but only inside another operator's call.
  if (is_outermost && !began_with_gradients_ && c10::GradMode::is_enabled() &&
      result.requires_grad()) {
    switches_gradients_on_.store(true, std::memory_order_relaxed);
  }
  // A view shares its storage with the tensor that was counted.
  if (is_outermost && result.has_storage() && result.storage().use_count() == 1 &&
      result.storage().allocator() == c10::GetDefaultMobileCPUAllocator()) {
    mobile_bytes_.fetch_add(result.storage().nbytes(), std::memory_order_relaxed);
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it only feeds advice.
}

}  // namespace memplan::detail
