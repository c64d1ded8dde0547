// Measures the planner on one core. docs/planner.md explains each part and holds the figures.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <map>
#include <random>

#include "buffer_set.h"
#include "formats/csv.h"
#include "memplan/planner.h"
#include "planner/families.h"
#include "whole_file.h"

namespace {

using namespace memplan;
namespace fs = std::filesystem;

constexpr int peer_time_limit = 20;

double seconds_of(const auto& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median_seconds_of(int repeats, const auto& action) {
  std::vector<double> samples(repeats);
  for (double& sample : samples) sample = seconds_of(action);
  std::ranges::sort(samples);
  return samples[repeats / 2];
}

// A process of its own gives each measurement its own peak of memory. Returns whether it succeeded.
bool in_child(const auto& action) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    action();
    std::fflush(stdout);
    _exit(0);
  }
  int status = 1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

long peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024 / 1'000'000;
}

std::vector<fs::path> files_in(const fs::path& folder, const std::string& extension) {
  std::vector<fs::path> files;
  for (const fs::path& path : fs::recursive_directory_iterator(folder)) {
    if (path.extension() == extension) files.push_back(path);
  }
  std::ranges::sort(files);
  return files;
}

void print_row(const std::string& name, const PlanResult& result, double seconds) {
  std::printf("%-32s %8zu buffers  peak %13" PRIu64 "  /bound %.4f  %-8s %10.2f ms  %4ld MB\n",
              name.c_str(), result.offsets.size(), result.peak,
              result.bound > 0 ? static_cast<double>(result.peak) / result.bound : 1,
              result.proven_optimal ? "optimal" : "unproven", seconds * 1000, peak_megabytes());
}

void plan_files(const std::vector<fs::path>& files, const PlanOptions& options, int repeats) {
  for (const fs::path& path : files) {
    const bool finished = in_child([&] {
      const std::vector<Buffer> buffers = load_buffer_sets(path).at(0).buffers;
      PlanResult result;
      const double seconds =
          median_seconds_of(repeats, [&] { result = plan_buffers(buffers, options); });
      print_row(path.stem(), result, seconds);
    });
    if (!finished) throw Error("planning " + path.string() + " failed");
  }
}

void shuffle_and_reverse(BufferSet& set, unsigned seed) {
  std::int64_t end = 0;
  for (const Buffer& buffer : set.buffers) end = std::max(end, buffer.upper);
  const auto reverse = [&](auto& span) {
    span.lower = end - std::exchange(span.upper, end - span.lower);
  };
  for (Buffer& buffer : set.buffers) {
    reverse(buffer);
    std::ranges::for_each(buffer.gaps, reverse);
    std::ranges::reverse(buffer.gaps);
  }
  std::ranges::shuffle(set.buffers, std::mt19937(seed));
}

bool peer_fits(const std::string& peer, const fs::path& file, const std::string& capacity) {
  const std::string timeout = std::to_string(peer_time_limit) + "s";
  return in_child([&] {
    if (std::freopen("/dev/null", "w", stderr) == nullptr) _exit(1);
    execl(peer.c_str(), peer.c_str(), "--input", file.c_str(), "--output", "/dev/null",
          "--capacity", capacity.c_str(), "--timeout", timeout.c_str(), nullptr);
    _exit(1);
  });
}

// Both solvers read the same file. A name such as A.1048576.csv gives the capacity.
void fit_capacities(const fs::path& folder, const std::string& peer, unsigned seed) {
  const fs::path file =
      fs::temp_directory_path() / ("memplan-benchmark-" + std::to_string(getpid()) + ".csv");
  double total = 0, peer_total = 0;
  for (const fs::path& path : files_in(folder, ".csv")) {
    const std::string suffix = path.stem().extension();
    if (suffix.size() < 2 || suffix.find_first_not_of("0123456789", 1) != suffix.npos) continue;
    const std::string capacity = suffix.substr(1);
    BufferSet set = load_buffer_sets(path).at(0);
    if (seed != 0) shuffle_and_reverse(set, seed);
    write_whole_file(file, write_csv(set));
    const PlanOptions options{.capacity = std::stoull(capacity),
                              .time_limit = std::chrono::seconds(peer_time_limit)};
    bool fits = false;
    double seconds = seconds_of([&] {
      fits = plan_buffers(load_buffer_sets(file).at(0).buffers, options).peak <= *options.capacity;
    });
    total += seconds;
    std::printf("%-16s memplan %7.3f s %-6s", path.stem().c_str(), seconds,
                fits ? "fits" : "FAILS");
    if (!peer.empty()) {
      seconds = seconds_of([&] { fits = peer_fits(peer, file, capacity); });
      peer_total += seconds;
      std::printf("  MiniMalloc %7.3f s %s", seconds, fits ? "fits" : "FAILS");
    }
    std::puts("");
  }
  fs::remove(file);
  std::printf("total            memplan %7.3f s", total);
  if (!peer.empty())
    std::printf("         MiniMalloc %7.3f s (%.0fx)", peer_total, peer_total / total);
  std::puts("");
}

// With a time limit, it also prints the peak over the bound as time passes.
void plan_generated(const std::string& name, const auto& generate, std::optional<double> limit) {
  const bool finished = in_child([&] {
    const std::vector<Buffer> buffers = generate();
    const long before = peak_megabytes();
    std::map<double, std::uint64_t> peaks;
    PlanOptions options;
    const auto start = std::chrono::steady_clock::now();
    options.on_progress = [&](std::uint64_t peak) {
      peaks[std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()] = peak;
    };
    if (limit) options.time_limit = std::chrono::duration<double>(*limit);
    PlanResult result;
    print_row(name, result, seconds_of([&] { result = plan_buffers(buffers, options); }));
    std::printf("  %ld MB before planning.", before);
    for (const double seconds : {1, 2, 4, 8, 15, 30, 60}) {
      const auto later = peaks.upper_bound(seconds);
      if (seconds > limit.value_or(0) || later == peaks.begin()) continue;
      std::printf("  %g s: %.4f", seconds,
                  static_cast<double>(std::prev(later)->second) / result.bound);
    }
    std::puts("");
  });
  if (!finished) throw Error("planning " + name + " failed");
}

void plan_family(const std::string& part, double seconds, unsigned seed) {
  using namespace memplan::test;
  const auto trace = [&](int count) { return [=] { return buffers_of(long_trace(count, seed)); }; };
  if (part == "default") {
    plan_generated("random lifetimes", [&] { return random_lifetimes(90'000, seed); }, {});
    for (const int count : {100'000, 1'000'000}) plan_generated("long trace", trace(count), {});
  } else if (part == "scale") {
    plan_generated("long trace", trace(100'000), seconds);
    plan_generated("long trace", trace(1'000'000), 2 * seconds);
  } else {
    plan_generated(
        "a tenth long-lived", [&] { return compiled_program(30'000, 10, seed); }, seconds);
    plan_generated(
        "a quarter long-lived", [&] { return compiled_program(30'000, 4, seed); }, seconds);
    plan_generated(
        "known optimum", [&] { return program_with_known_optimum(30'000, 10, seed); }, seconds);
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::string instances, traces, peer;
  std::vector<std::string> parts = {"traces", "fit",     "reversed", "minimise",
                                    "suite",  "default", "scale",    "compiled"};
  double seconds = 30;
  unsigned seed = 1;
  CLI::App app("Measure the planner.");
  app.add_option("INSTANCES", instances, "A folder of CSV files")->check(CLI::ExistingDirectory);
  app.add_option("--traces", traces, "A folder of JSON traces")->check(CLI::ExistingDirectory);
  app.add_option("--minimalloc", peer, "A MiniMalloc binary to time")->check(CLI::ExistingFile);
  app.add_option("--parts", parts, "What to run")->delimiter(',')->check(CLI::IsMember(parts));
  app.add_option("--seconds", seconds, "How long to minimise each instance");
  app.add_option("--seed", seed, "The seed of the shuffle and of generated problems")
      ->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  for (const std::string& part : parts) {
    std::printf("== %s\n", part.c_str());
    if (part == "default" || part == "scale" || part == "compiled") {
      plan_family(part, seconds, seed);
    } else if ((part == "traces" ? traces : instances).empty()) {
      std::puts("skipped: no folder given");
    } else if (part == "traces") {
      plan_files(files_in(traces, ".json"), {}, 5);
    } else if (part == "suite") {
      plan_files(files_in(instances, ".csv"), {}, 1);
    } else if (part == "minimise") {
      plan_files(files_in(instances, ".csv"),
                 {.time_limit = std::chrono::duration<double>(seconds)}, 1);
    } else {
      fit_capacities(instances, peer, part == "reversed" ? seed : 0);
    }
  }
}
