#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <random>
#include <thread>
#include <vector>

#include "run/model_state.h"
#include "support/host.h"

// Allocation sequences, run through the router without LibTorch.

namespace memplan::test {

struct Action {
  enum Kind : std::uint8_t { allocate, free, free_elsewhere } kind;
  int id;
  std::uint64_t size = 0;
};
using Program = std::vector<Action>;

/// Filled when it is made, so that an overlap shows as changed bytes.
struct Block {
  explicit Block(std::uint64_t block_size)
      : bytes(static_cast<unsigned char*>(Router::allocate(block_size).get())), size(block_size) {
    static std::atomic<unsigned> count;
    fill = 1 + count.fetch_add(1, std::memory_order_relaxed) % 254;
    for_each_part(
        [&](unsigned char* part, std::uint64_t length) { std::memset(part, fill, length); });
  }

  /// False if the bytes were overwritten.
  bool check_and_free() const {
    bool intact = true;
    for_each_part([&](const unsigned char* part, std::uint64_t length) {
      intact &= part[0] == fill && std::memcmp(part, part + 1, length - 1) == 0;
    });
    Router::free(bytes);
    return intact;
  }

  // To save time, only the ends of a large block are filled.
  void for_each_part(auto visit) const {
    constexpr std::uint64_t end_bytes = 256 << 10;
    if (size <= 8 * end_bytes) return visit(bytes, size);
    visit(bytes, end_bytes);
    visit(bytes + size - end_bytes, end_bytes);
  }

  unsigned char* bytes;
  std::uint64_t size;
  unsigned char fill;
};

inline bool free_all(std::vector<Block>& blocks) {
  return std::ranges::count_if(std::exchange(blocks, {}),
                               [](const Block& block) { return !block.check_and_free(); }) == 0;
}

inline detail::RunShape request_of() {
  return {{}, 1};
}

/// Runs a program as one request. Blocks that it does not free go to `kept`. False on an overlap.
inline bool serve(detail::ModelState& model, const Program& program, std::vector<Block>& kept,
                  const InputShape& shape = {}, bool may_be_refused = false) {
  bool intact = true;
  std::map<int, Block> live;
  const auto run = model.open(detail::RunShape(shape, 1));
  for (const Action& action : program) {
    if (action.kind == Action::allocate) {
      try {
        live.emplace(action.id, action.size);
      } catch (const MemoryLimitError&) {
        if (!may_be_refused) throw;
      }
    } else if (const auto entry = live.extract(action.id)) {
      const auto free = [&] { intact &= entry.mapped().check_and_free(); };
      action.kind == Action::free ? free() : std::thread(free).join();
    }
  }
  detail::close_run(*run, true);
  for (const auto& [id, block] : live) kept.push_back(block);
  return intact;
}

inline bool serve(detail::ModelState& model, const Program& program, const InputShape& shape = {}) {
  std::vector<Block> kept;
  const bool intact = serve(model, program, kept, shape);
  return free_all(kept) && intact;
}

inline std::shared_ptr<detail::ModelState> make_model(Options options = {}) {
  return detail::ModelState::make(*Host::runtime, std::move(options), {"test"});
}

inline void warm_up(detail::ModelState& model, const Program& program,
                    const InputShape& shape = {}) {
  for (int run = 0; run < 3; ++run) {
    serve(model, program, shape);
    model.store().wait();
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
void depart(Program& program, auto& random) {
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
