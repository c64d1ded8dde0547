#include "script_classes.h"

#include <torch/custom_class.h>

namespace memplan::detail {

c10::IValue to_ivalue(c10::intrusive_ptr<ScriptMemory> memory) {
  return {std::move(memory)};
}

c10::intrusive_ptr<ScriptMemory> as_script_memory(const c10::IValue& value) {
  using Pointer = c10::intrusive_ptr<ScriptMemory>;
  const bool is_memory =
      value.isCustomClass() && value.type() == c10::getCustomClassType<Pointer>();
  return is_memory ? value.toCustomClass<ScriptMemory>() : Pointer();
}

}  // namespace memplan::detail
