#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "process.h"

namespace memplan::cli {

/// What a process observed of its own malloc. Setting a variable proves nothing: the loader skips a
/// library that it cannot find, and a malloc ignores a setting that it does not know.
struct MallocFacts {
  std::filesystem::path library;
  bool keeps_freed_memory = false;
};

/// Runs the command again with these variables and with malloc_probe_flag, its only argument.
MallocFacts probe_malloc(const Variables& variables);
inline constexpr std::string_view malloc_probe_flag = "--which-malloc";
void print_malloc_facts();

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
