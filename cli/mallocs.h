#pragma once

#include <optional>
#include <string>

namespace memplan::cli {

/// The command's only argument when it is run to print which library serves its malloc.
inline constexpr std::string_view malloc_probe_flag = "--which-malloc";
std::string own_malloc();

/// The full path of "tcmalloc", "mimalloc", "jemalloc" or a library's file. Empty unless preloading
/// it really replaces malloc.
std::optional<std::string> find_malloc(const std::string& name);

/// The same, for what a user typed. Empty only for "auto": otherwise it throws Error.
std::optional<std::string> choose_malloc(const std::string& name);

/// LD_PRELOAD as it is, less the libraries that replace malloc.
const std::string& preloads_but_mallocs();
bool preloads_a_malloc();

/// A value for LD_PRELOAD, with `library` first.
std::string preloading(const std::string& library, const std::string& others);

}  // namespace memplan::cli
