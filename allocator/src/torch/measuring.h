#pragma once

namespace memplan::detail {

/// True while PartSizer measures a call on this thread. Models then open no runs, since those would
/// hide their tensors from it.
inline constinit thread_local bool is_measuring_a_call = false;

}  // namespace memplan::detail
