#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <random>
#include <thread>
#include <vector>

#include "core/plan_cache.h"
#include "core/pool.h"
#include "core/thread_runs.h"

// Allocation sequences, run against the bookkeeping as the router would, without LibTorch.

namespace memplan::test {

struct Action {
  enum Kind : std::uint8_t { allocate, free, free_elsewhere } kind;
  int id;
  std::uint64_t size = 0;
};
using Program = std::vector<Action>;

inline void* allocate(std::uint64_t size) {
  detail::RunState* const run = detail::current_run();
  void* pointer = run != nullptr ? run->allocate_hit(size) : nullptr;
  if (pointer == nullptr && run != nullptr) pointer = run->allocate(size);
  if (pointer != nullptr) return pointer;
  pointer = std::malloc(size);
  if (run != nullptr) run->served_outside(pointer, size);
  return pointer;
}

inline void release(void* pointer) {
  if (detail::innermost_run != nullptr && detail::innermost_run->free_hit(pointer)) return;
  if (!detail::free_in_runs(pointer)) std::free(pointer);
}

/// Filled when it is made, so that an overlap shows as changed bytes.
struct Block {
  explicit Block(std::uint64_t block_size)
      : bytes(static_cast<unsigned char*>(allocate(block_size))), size(block_size) {
    static std::atomic<unsigned> count;
    fill = 1 + count.fetch_add(1, std::memory_order_relaxed) % 254;
    std::memset(bytes, fill, size);
  }

  /// False if the bytes were overwritten.
  bool check_and_free() const {
    const bool intact = bytes[0] == fill && std::memcmp(bytes, bytes + 1, size - 1) == 0;
    release(bytes);
    return intact;
  }

  unsigned char* bytes;
  std::uint64_t size;
  unsigned char fill;
};

inline bool free_all(std::vector<Block>& blocks) {
  return std::ranges::count_if(std::exchange(blocks, {}),
                               [](const Block& block) { return !block.check_and_free(); }) == 0;
}

/// Runs a program as one request. Blocks that it does not free go to `kept`. False on an overlap.
inline bool serve(detail::PlanCache& cache, const Program& program, std::vector<Block>& kept,
                  const InputShape& shape = {}) {
  bool intact = true;
  std::map<int, Block> live;
  const auto run = cache.open(shape, 1);
  for (const Action& action : program) {
    if (action.kind == Action::allocate) {
      live.emplace(action.id, action.size);
    } else if (const auto entry = live.extract(action.id)) {
      const auto free = [&] { intact &= entry.mapped().check_and_free(); };
      action.kind == Action::free ? free() : std::thread(free).join();
    }
  }
  detail::close_run(*run, true);
  for (const auto& [id, block] : live) kept.push_back(block);
  return intact;
}

inline bool serve(detail::PlanCache& cache, const Program& program, const InputShape& shape = {}) {
  std::vector<Block> kept;
  const bool intact = serve(cache, program, kept, shape);
  return free_all(kept) && intact;
}

inline std::shared_ptr<detail::PlanCache> make_cache(Options options = {}) {
  return std::make_shared<detail::PlanCache>(std::move(options), "test", nullptr);
}

inline void warm_up(detail::PlanCache& cache, const Program& program,
                    const InputShape& shape = {}) {
  for (int run = 0; run < 3; ++run) {
    serve(cache, program, shape);
    cache.wait_for_plans();
  }
}

inline InputShape shape_of(std::uint64_t elements, std::uint64_t structure = 1) {
  return {.structure = structure, .sizes = elements, .elements = elements};
}

/// Layers that each read the one before. Their sizes are 1 to 5 units.
inline Program chain(int layers, std::uint64_t unit) {
  Program program;
  for (int id = 0; id <= layers; ++id) {
    if (id < layers) program.push_back({Action::allocate, id, unit * (1 + id * 3 % 5)});
    if (id > 0) program.push_back({Action::free, id - 1});
  }
  return program;
}

inline Program random_program(std::mt19937& random, std::uint64_t unit) {
  Program program;
  std::vector<int> live;
  for (int id = 0; id < 40 || !live.empty();) {
    if (id < 40 && random() % 6 >= live.size()) {
      program.push_back({Action::allocate, id, unit * (1 + random() % 4) - random() % 2});
      live.push_back(id++);
    } else {
      std::swap(live[random() % live.size()], live.back());
      program.push_back({Action::free, live.back()});
      live.pop_back();
    }
  }
  return program;
}

/// One change: another size, an extra or missing action, a moved one, or a free elsewhere.
inline void depart(Program& program, std::mt19937& random) {
  const auto anywhere = [&] { return program.begin() + random() % program.size(); };
  const auto chosen = anywhere();
  const Action action = *chosen;
  switch (random() % 5) {
    case 0:
      chosen->size = 1 + random() % (2 * action.size + 1);
      break;
    case 1:
      program.insert(chosen,
                     {Action::allocate, 1000 + static_cast<int>(random() % 1000), action.size + 1});
      break;
    case 2:
      program.erase(chosen);
      break;
    case 3:
      program.erase(chosen);
      program.insert(anywhere(), action);
      break;
    default:
      if (action.kind == Action::free) chosen->kind = Action::free_elsewhere;
  }
}

}  // namespace memplan::test
