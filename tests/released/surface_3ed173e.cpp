// A program written against release 3ed173e, which uses all that its public headers declare.
// Never edit it: if it stops compiling or passing, so do users' programs.

#include <ATen/ops/ones.h>
#include <gtest/gtest.h>
#include <memplan/buffer.h>
#include <memplan/embed.h>
#include <memplan/error.h>
#include <memplan/export.h>
#include <memplan/files.h>
#include <memplan/inputs.h>
#include <memplan/memplan.h>
#include <memplan/model_memory.h>
#include <memplan/options.h>
#include <memplan/plan.h>
#include <memplan/planner.h>
#include <memplan/planning_allocator.h>
#include <memplan/run.h>
#include <memplan/run_allocator.h>
#include <memplan/stats.h>
#include <memplan/strategy.h>
#include <memplan/suite.h>
#include <memplan/trace.h>
#include <memplan/tracing_allocator.h>
#include <memplan/verify.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <type_traits>
#include <utility>

namespace released {

struct MEMPLAN_API Exported {};

namespace {

namespace fs = std::filesystem;
using Arguments = std::vector<c10::IValue>;
using Counts = std::map<std::string, std::uint64_t>;
using Kind = memplan::Event::Kind;
using Status = memplan::StrategyReport::Status;
using std::int64_t;
using std::uint32_t;
using std::uint64_t;

// Compiles only if the members have exactly these types.
template <class... Types>
void have_types(const std::type_identity_t<Types>*... /*members*/) {}

fs::path fixture(const char* name) {
  return fs::path(MEMPLAN_FIXTURES) / name;
}

struct ScratchFile {
  ~ScratchFile() { fs::remove(path); }

  fs::path path = fs::path(testing::TempDir()) / ("surface-" + std::to_string(getpid()) + ".json");
};

struct Variable {
  Variable(const char* variable, const char* value) : name(variable) { setenv(name, value, 1); }
  ~Variable() { unsetenv(name); }

  const char* name;
};

// What trace_v1.json holds.
memplan::Trace stored_trace() {
  return {{{Kind::node, 7},
           {Kind::allocate, 0},
           {Kind::allocate, 1},
           {Kind::free, 0},
           {Kind::allocate, 2},
           {Kind::allocate, 3},
           {Kind::free, 1},
           {Kind::free, 3}},
          {{100, 0}, {64, 1}, {40, 1}, {128, 0}},
          {{"aten::conv2d", "stem"}, {"aten::relu", ""}},
          {0xfedcba9876543210, 1, 2, 150528},
          {"2.13.0", 2}};
}

// Its bound is 6, and alignment makes its least peak 7.
std::vector<memplan::Buffer> tight_buffers() {
  return {{0, 2, 3, 4}, {1, 3, 3, 4}};
}

Arguments request() {
  return {at::ones({64, 64})};
}

at::Tensor model(const Arguments& inputs) {
  return inputs[0].toTensor().add(1).tanh().mul(2);
}

at::Tensor serve(memplan::ModelMemory& memory, const Arguments& inputs) {
  const auto run = memory.run(inputs);
  return model(inputs);
}

void warm_up(memplan::ModelMemory& memory) {
  for (int count = 0; count < 3; ++count) serve(memory, request());
  memory.wait_for_plans();
}

void expect_replay(memplan::ModelMemory& memory) {
  const memplan::Stats before = memory.stats();
  EXPECT_TRUE(serve(memory, request()).equal(model(request())));
  EXPECT_EQ(memory.stats().runs_replayed, before.runs_replayed + 1);
  EXPECT_GT(memory.stats().planned_bytes, before.planned_bytes);
}

TEST(Surface3ed173e, BuffersAndTheirVerifier) {
  const memplan::Gap gap{2, 5, 1, 20};
  EXPECT_TRUE(gap == (memplan::Gap{.lower = 2, .upper = 5, .keep_begin = 1, .keep_end = 20}));
  EXPECT_TRUE(memplan::Gap{} == (memplan::Gap{0, 0, 0, 0}));
  have_types<int64_t, int64_t, uint64_t, uint64_t>(&gap.lower, &gap.upper, &gap.keep_begin,
                                                   &gap.keep_end);
  const memplan::Buffer buffer{0, 10, 100, 8, 16, {gap}};
  const memplan::Buffer named{
      .lower = 0, .upper = 10, .size = 100, .alignment = 8, .pinned_offset = 16, .gaps = {gap}};
  EXPECT_TRUE(buffer == named);
  EXPECT_TRUE(memplan::Buffer{} == (memplan::Buffer{0, 0, 0, 1, std::nullopt, {}}));
  have_types<int64_t, int64_t, uint64_t, uint64_t, std::optional<uint64_t>,
             std::vector<memplan::Gap>>(&buffer.lower, &buffer.upper, &buffer.size,
                                        &buffer.alignment, &buffer.pinned_offset, &buffer.gaps);
  static_assert(std::is_same_v<memplan::Offsets, std::vector<uint64_t>>);

  const std::vector<memplan::Buffer> buffers = tight_buffers();
  const memplan::BufferNamer namer = [](std::size_t) { return std::string("my-name"); };
  memplan::validate_buffers(buffers);
  memplan::validate_buffers(buffers, namer);
  EXPECT_THROW(memplan::validate_buffers(std::vector<memplan::Buffer>{{3, 1, 8}}), memplan::Error);
  EXPECT_EQ(memplan::lower_bound_of(buffers), 6U);
  EXPECT_EQ(memplan::verify_offsets(buffers, memplan::Offsets{0, 4}), 7U);
  EXPECT_THROW(memplan::verify_offsets(buffers, memplan::Offsets{0, 3}), memplan::Error);
  try {
    memplan::verify_offsets(buffers, memplan::Offsets{0, 0}, namer);
    ADD_FAILURE() << "an overlap passed";
  } catch (const std::runtime_error& error) {
    EXPECT_NE(std::string(error.what()).find("my-name"), std::string::npos);
  }
  EXPECT_STREQ(memplan::Error("mine").what(), "mine");
  EXPECT_STREQ(memplan::Error(std::string("mine")).what(), "mine");
}

TEST(Surface3ed173e, TracesAndPlans) {
  static_assert(memplan::slot_alignment == 64);
  static_assert(std::is_same_v<std::underlying_type_t<Kind>, std::uint8_t>);
  static_assert(Kind{0} == Kind::allocate && Kind{1} == Kind::free && Kind{2} == Kind::node);
  const memplan::Trace trace = stored_trace();
  const memplan::Event event{.kind = Kind::node, .id = 7};
  const memplan::Allocation allocation{.size = 64, .origin = 1};
  const memplan::Origin origin{.op = "aten::conv2d", .module = "stem"};
  const memplan::InputShape shape{
      .structure = 0xfedcba9876543210, .unit_dims = 1, .sizes = 2, .elements = 150528};
  const memplan::Environment environment{.libtorch = "2.13.0", .threads = 2};
  EXPECT_TRUE(trace.events[0] == event && trace.allocations[1] == allocation);
  EXPECT_TRUE(trace.origins[0] == origin && trace.shape == shape);
  EXPECT_TRUE(trace.environment == environment);
  EXPECT_TRUE(trace == (memplan::Trace{.events = trace.events,
                                       .allocations = trace.allocations,
                                       .origins = trace.origins,
                                       .shape = shape,
                                       .environment = environment}));
  EXPECT_TRUE(memplan::Event{} == (memplan::Event{Kind::allocate, 0}));
  have_types<Kind, uint32_t>(&event.kind, &event.id);
  have_types<uint64_t, uint32_t>(&allocation.size, &allocation.origin);
  have_types<std::string, std::string>(&origin.op, &origin.module);
  have_types<uint64_t, uint64_t, uint64_t, uint64_t>(&shape.structure, &shape.unit_dims,
                                                     &shape.sizes, &shape.elements);
  have_types<std::string, int>(&environment.libtorch, &environment.threads);
  have_types<std::vector<memplan::Event>, std::vector<memplan::Allocation>,
             std::vector<memplan::Origin>>(&trace.events, &trace.allocations, &trace.origins);

  memplan::validate_trace(trace);
  EXPECT_THROW(memplan::validate_trace({{{Kind::free, 0}}}), memplan::Error);
  const std::vector<memplan::Buffer> buffers = memplan::buffers_of(trace);
  ASSERT_EQ(buffers.size(), 3U);
  EXPECT_EQ(buffers[0].size, 128U);

  const memplan::Plan plan = memplan::plan_trace(trace);
  EXPECT_TRUE(plan == (memplan::Plan{.trace = trace, .offsets = plan.offsets}));
  EXPECT_EQ(memplan::verify_plan(plan), memplan::verify_offsets(buffers, plan.offsets));
  EXPECT_EQ(memplan::verify_plan({trace, {0, 128, 0}}), 192U);
  EXPECT_THROW(memplan::verify_plan({trace, {0, 0, 0}}), memplan::Error);
}

TEST(Surface3ed173e, Files) {
  const memplan::Trace trace = stored_trace();
  const std::vector<memplan::Plan> plans = {{trace, {0, 128, 0}}};
  EXPECT_TRUE(memplan::load_trace(fixture("trace_v1.json")) == trace);
  EXPECT_TRUE(memplan::load_plans(fixture("plans_v1.json")) == plans);

  const ScratchFile file;
  memplan::save_trace(trace, file.path);
  memplan::TraceOrPlans either = memplan::load_trace_or_plans(file.path);
  EXPECT_TRUE(std::get<memplan::Trace>(either) == trace);
  memplan::save_plans(plans, file.path);
  either = memplan::load_trace_or_plans(file.path);
  EXPECT_TRUE(std::get<std::vector<memplan::Plan>>(either) == plans);
  static_assert(std::is_same_v<memplan::TraceOrPlans,
                               std::variant<memplan::Trace, std::vector<memplan::Plan>>>);

  const std::string text = memplan::format_plans(plans);
  EXPECT_TRUE(memplan::parse_plans(text) == plans);
  EXPECT_THROW(memplan::parse_plans(std::string_view(text).substr(0, 40)), memplan::Error);
  EXPECT_THROW(memplan::load_trace(fixture("absent.json")), memplan::Error);
}

TEST(Surface3ed173e, TheSuite) {
  const std::vector<memplan::Buffer> buffers = tight_buffers();
  const memplan::PlanResult result = memplan::plan_buffers(buffers);
  EXPECT_EQ(memplan::verify_offsets(buffers, result.offsets), result.peak);
  EXPECT_EQ(result.bound, 6U);
  EXPECT_EQ(result.proven_optimal, result.proven_bound == result.peak);
  EXPECT_FALSE(result.reports.empty());
  EXPECT_EQ(memplan::plan_buffers(buffers).offsets, result.offsets);

  const std::vector<std::string> names = memplan::strategy_names();
  EXPECT_EQ(std::ranges::count(names, "suite"), 0);
  for (const char* name :
       {"linear-scan", "greedy-size", "greedy-lifetime", "greedy-size-smallest-gap",
        "greedy-lifetime-smallest-gap", "greedy-breadth", "storage-groups", "naive", "exact"}) {
    EXPECT_EQ(std::ranges::count(names, name), 1) << name;
    EXPECT_GE(memplan::plan_buffers(buffers, {name}).peak, 7U) << name;
  }
  EXPECT_THROW(memplan::plan_buffers(buffers, {.strategy = "no-such-strategy"}), memplan::Error);
  EXPECT_GT(memplan::plan_buffers(buffers, {.capacity = 6}).proven_bound, 6U);

  std::stop_source source;
  uint64_t last_peak = 0;
  const auto note = [&](uint64_t peak) { last_peak = peak; };
  const std::chrono::seconds limit(60);
  const memplan::PlanOptions placed{"suite", 7, limit, source.get_token(), true, note};
  const memplan::PlanOptions named{.strategy = "suite",
                                   .capacity = 7,
                                   .time_limit = limit,
                                   .stop = source.get_token(),
                                   .run_all = true,
                                   .on_progress = note};
  have_types<std::string, std::optional<uint64_t>, std::optional<std::chrono::duration<double>>,
             std::stop_token, bool, std::function<void(uint64_t)>>(
      &named.strategy, &named.capacity, &named.time_limit, &named.stop, &named.run_all,
      &named.on_progress);
  EXPECT_EQ(memplan::plan_buffers(buffers, placed).peak, 7U);
  EXPECT_EQ(last_peak, 7U);
  source.request_stop();
  EXPECT_GE(memplan::verify_offsets(buffers, memplan::plan_buffers(buffers, named).offsets), 7U);
  const memplan::PlanOptions usual;
  EXPECT_EQ(usual.strategy, "suite");
  EXPECT_FALSE(usual.capacity || usual.time_limit || usual.run_all || usual.on_progress);
}

TEST(Surface3ed173e, TheSuitesResults) {
  static_assert(Status{0} == Status::planned && Status{1} == Status::skipped &&
                Status{2} == Status::gave_up && Status{3} == Status::rejected);
  const std::vector<memplan::StrategyReport> reports = {
      {"a", 1, 2.5, Status::rejected, "b"},
      {.name = "a", .peak = 1, .seconds = 2.5, .status = Status::rejected, .error = "b"}};
  for (const memplan::StrategyReport& report : reports) {
    EXPECT_TRUE(report.name == "a" && report.peak == 1 && report.seconds == 2.5);
    EXPECT_TRUE(report.status == Status::rejected && report.error == "b");
    have_types<std::string, uint64_t, double, std::string>(&report.name, &report.peak,
                                                           &report.seconds, &report.error);
  }
  EXPECT_TRUE(memplan::StrategyReport{}.status == Status::skipped);
  const memplan::PlanResult placed{{0, 4}, 9, 6, true, reports, 7};
  const memplan::PlanResult named{.offsets = {0, 4},
                                  .peak = 9,
                                  .bound = 6,
                                  .proven_optimal = true,
                                  .reports = reports,
                                  .proven_bound = 7};
  for (const memplan::PlanResult& result : {placed, named}) {
    EXPECT_TRUE(result.offsets[1] == 4 && result.peak == 9 && result.bound == 6);
    EXPECT_TRUE(result.proven_optimal && result.reports.size() == 2 && result.proven_bound == 7);
    have_types<uint64_t, uint64_t, bool, uint64_t>(&result.peak, &result.bound,
                                                   &result.proven_optimal, &result.proven_bound);
  }
}

struct Stacking : memplan::Strategy {
  memplan::Solution solve(const memplan::Problem& problem) const override {
    memplan::Offsets offsets;
    uint64_t peak = 0;
    for (const memplan::Buffer& buffer : problem.buffers) {
      offsets.push_back((peak + buffer.alignment - 1) / buffer.alignment * buffer.alignment);
      peak = offsets.back() + buffer.size;
    }
    problem.report_peak(peak);
    return {.offsets = offsets, .proven_bound = problem.bound};
  }
};

TEST(Surface3ed173e, AStrategyOfOnesOwn) {
  const std::vector<memplan::Buffer> buffers = tight_buffers();
  const memplan::Offsets best = {0, 4};
  const auto now = std::chrono::steady_clock::now();
  const std::stop_source source;
  int reports = 0;
  const auto count = [&](uint64_t) { ++reports; };
  const memplan::Problem placed{buffers, 6, best, 8, 100, now, source.get_token(), count};
  const memplan::Problem named{.buffers = buffers,
                               .bound = 6,
                               .best = best,
                               .capacity = 8,
                               .work_limit = 100,
                               .deadline = now,
                               .stop = source.get_token(),
                               .report_peak = count};
  const std::unique_ptr<memplan::Strategy> strategy = std::make_unique<Stacking>();
  for (const memplan::Problem& problem : {placed, named}) {
    EXPECT_TRUE(problem.best.size() == 2 && problem.capacity == 8U && problem.work_limit == 100U);
    EXPECT_TRUE(problem.deadline == now && problem.stop.stop_possible());
    const memplan::Solution solution = strategy->solve(problem);
    EXPECT_TRUE(solution.offsets == best && solution.proven_bound == 6);
  }
  EXPECT_EQ(reports, 2);
  memplan::Problem{}.report_peak(0);
  EXPECT_FALSE(memplan::Solution{}.offsets);
  EXPECT_EQ((memplan::Solution{best, 7}.proven_bound), 7U);

  memplan::register_strategy("stacking", std::make_unique<Stacking>());
  EXPECT_THROW(memplan::register_strategy("stacking", std::make_unique<Stacking>()),
               memplan::Error);
  EXPECT_EQ(memplan::plan_buffers(buffers, {.strategy = "stacking"}).offsets, best);
  const memplan::PlanResult all = memplan::plan_buffers(buffers, {.run_all = true});
  EXPECT_EQ(std::ranges::count(all.reports, "stacking", &memplan::StrategyReport::name), 1);
}

void expect_unusual(const memplan::Options& options) {
  EXPECT_FALSE(options.enabled);
  EXPECT_EQ(options.strategy, "naive");
  EXPECT_EQ(options.max_plans, 2U << 10);
  EXPECT_EQ(options.max_trace_events, 3U << 20);
  EXPECT_EQ(options.pool_budget, 1U << 30);
  EXPECT_EQ(options.idle_seconds, 2.5);
  EXPECT_TRUE(options.fill_freed);
  EXPECT_EQ(options.log_level, "off");
}

TEST(Surface3ed173e, OptionsAndTheirVariables) {
  const memplan::Options usual;
  EXPECT_TRUE(usual.enabled && !usual.fill_freed);
  have_types<bool, std::string, uint64_t, uint64_t, uint64_t, double, bool, std::string>(
      &usual.enabled, &usual.strategy, &usual.max_plans, &usual.max_trace_events,
      &usual.pool_budget, &usual.idle_seconds, &usual.fill_freed, &usual.log_level);
  expect_unusual({false, "naive", 2 << 10, 3 << 20, 1 << 30, 2.5, true, "off"});
  memplan::ModelMemory off({.enabled = false,
                            .strategy = "naive",
                            .max_plans = 2 << 10,
                            .max_trace_events = 3 << 20,
                            .pool_budget = 1 << 30,
                            .idle_seconds = 2.5,
                            .fill_freed = true,
                            .log_level = "off"});
  expect_unusual(off.options());
  serve(off, request());
  EXPECT_EQ(off.stats().runs, 0U);
  for (const char* level : {"info", "warn"}) {
    EXPECT_EQ(memplan::ModelMemory({.log_level = level}).options().log_level, level);
  }
  EXPECT_THROW(memplan::ModelMemory({.strategy = "no-such-strategy"}), memplan::Error);

  const Variable variables[] = {{"MEMPLAN_ENABLED", "0"},      {"MEMPLAN_STRATEGY", "naive"},
                                {"MEMPLAN_MAX_PLANS", "2K"},   {"MEMPLAN_MAX_TRACE_EVENTS", "3M"},
                                {"MEMPLAN_POOL_BUDGET", "1G"}, {"MEMPLAN_IDLE_SECONDS", "2.5"},
                                {"MEMPLAN_FILL_FREED", "1"},   {"MEMPLAN_LOG_LEVEL", "off"}};
  expect_unusual(memplan::ModelMemory({.strategy = "exact"}).options());
  for (const char* word : {"1", "true", "on", "yes"}) {
    const Variable enabled("MEMPLAN_ENABLED", word);
    EXPECT_TRUE(memplan::ModelMemory({.enabled = false}).options().enabled);
  }
  for (const char* word : {"0", "false", "off", "no"}) {
    const Variable enabled("MEMPLAN_ENABLED", word);
    EXPECT_FALSE(memplan::ModelMemory().options().enabled);
  }
  const Variable bad("MEMPLAN_MAX_PLANS", "not a number");
  EXPECT_THROW(memplan::ModelMemory(), memplan::Error);
}

TEST(Surface3ed173e, Statistics) {
  const Counts reasons = {{"oversized", 8}};
  const Counts operators = {{"aten::add", 8}};
  const memplan::Stats placed{1,         2, 3,  4,  5,  6,  7,  8,  reasons,
                              operators, 9, 10, 11, 12, 13, 14, 15, 16};
  const memplan::Stats named{.runs = 1,
                             .runs_traced = 2,
                             .runs_replayed = 3,
                             .planned_bytes = 4,
                             .borrowed_bytes = 5,
                             .unplanned_bytes = 6,
                             .output_bytes = 7,
                             .deviations = 8,
                             .deviations_by_reason = reasons,
                             .deviations_by_operator = operators,
                             .plans = 9,
                             .plans_adopted = 10,
                             .plans_abandoned = 11,
                             .arena_bytes = 12,
                             .bound_bytes = 13,
                             .pool_bytes = 14,
                             .pool_peak_bytes = 15,
                             .pool_used_bytes = 16};
  const std::string json = placed.to_json();
  EXPECT_EQ(json, named.to_json());
  const std::map<std::string, const uint64_t*> numbers = {
      {"runs", &placed.runs},
      {"runs_traced", &placed.runs_traced},
      {"runs_replayed", &placed.runs_replayed},
      {"planned_bytes", &placed.planned_bytes},
      {"borrowed_bytes", &placed.borrowed_bytes},
      {"unplanned_bytes", &placed.unplanned_bytes},
      {"output_bytes", &placed.output_bytes},
      {"deviations", &placed.deviations},
      {"plans", &placed.plans},
      {"plans_adopted", &placed.plans_adopted},
      {"plans_abandoned", &placed.plans_abandoned},
      {"arena_bytes", &placed.arena_bytes},
      {"bound_bytes", &placed.bound_bytes},
      {"pool_bytes", &placed.pool_bytes},
      {"pool_peak_bytes", &placed.pool_peak_bytes},
      {"pool_used_bytes", &placed.pool_used_bytes}};
  std::string compact = json;
  std::erase_if(compact, [](char letter) { return letter == ' ' || letter == '\n'; });
  const auto holds = [&](const std::string& key, const std::string& value) {
    return compact.find('"' + key + "\":" + value) != std::string::npos;
  };
  for (const auto& [key, number] : numbers) EXPECT_TRUE(holds(key, std::to_string(*number))) << key;
  EXPECT_TRUE(holds("deviations_by_reason", R"({"oversized":8})"));
  EXPECT_TRUE(holds("deviations_by_operator", R"({"aten::add":8})"));
  have_types<Counts, Counts>(&placed.deviations_by_reason, &placed.deviations_by_operator);
}

TEST(Surface3ed173e, ModelMemory) {
  memplan::ModelMemory memory;
  warm_up(memory);
  expect_replay(memory);
  EXPECT_EQ(std::as_const(memory).stats().runs, 4U);
  EXPECT_TRUE(std::as_const(memory).options().enabled);
  memory.trim();
  const std::vector<memplan::Plan> plans = std::as_const(memory).plans();
  ASSERT_FALSE(plans.empty());

  const ScratchFile file;
  memory.save(file.path);
  memplan::ModelMemory loaded;
  const memplan::LoadResult result = loaded.load(file.path);
  EXPECT_GT(result.loaded, 0U);
  EXPECT_TRUE(result.skipped.empty());
  expect_replay(loaded);
  have_types<std::size_t, std::vector<std::string>>(&result.loaded, &result.skipped);
  EXPECT_EQ((memplan::LoadResult{1, {"why"}}.skipped),
            (memplan::LoadResult{.loaded = 1, .skipped = {"why"}}.skipped));
  const memplan::LoadResult stored = memplan::ModelMemory().load(fixture("plans_v1.json"));
  EXPECT_EQ(stored.loaded + stored.skipped.size(), 1U);
  std::ofstream(file.path) << "{";
  EXPECT_THROW(loaded.load(file.path), memplan::Error);

  memplan::ModelMemory given;
  EXPECT_THROW(given.add_plan({stored_trace(), {0, 0, 0}}), memplan::Error);
  for (const memplan::Plan& plan : plans) given.add_plan(plan);
  expect_replay(given);
}

TEST(Surface3ed173e, Runs) {
  static_assert(std::is_same_v<memplan::Inputs, c10::ArrayRef<c10::IValue>>);
  static_assert(std::is_nothrow_move_constructible_v<memplan::Run>);
  static_assert(std::is_nothrow_move_assignable_v<memplan::Run>);
  const Arguments inputs = request();
  at::Tensor kept;
  {
    memplan::ModelMemory memory;
    memplan::Run run;
    static_assert(noexcept(run.close()) && noexcept(run.discard()));
    static_assert(noexcept(memplan::enter_node(0)));
    run.close();
    run = memory.run();
    memplan::Run moved(std::move(run));
    memory.run(memplan::Inputs(inputs)).close();  // Inside a run of its model, it does nothing.
    kept = model(inputs);
    moved.close();
    EXPECT_EQ(memory.stats().runs, 1U);
    memory.run({inputs[0], 3}).discard();
    memory.run({}).close();
  }
  memplan::enter_node(1);
  EXPECT_TRUE(kept.equal(model(inputs)));
}

struct Derived : memplan::RunAllocator {
  Derived() = default;
  explicit Derived(int /*unused*/) : RunAllocator(NotInstalling{}) {}
};

TEST(Surface3ed173e, TheAllocatorsByHand) {
  const Arguments inputs = request();
  const at::Tensor expected = model(inputs);
  const auto name = [] { return std::string("layer"); };
  const memplan::TraceOptions options{1000, name};
  have_types<uint64_t, std::function<std::string()>>(&options.max_events, &options.module_name);
  memplan::TracingAllocator tracer(options);
  EXPECT_THROW(tracer.trace(), memplan::Error);
  at::Tensor output;
  {
    const auto run = tracer.run(inputs);
    memplan::enter_node(7);
    output = model(inputs);
  }
  const memplan::Trace trace = std::as_const(tracer).trace();
  ASSERT_FALSE(trace.allocations.empty());
  EXPECT_TRUE(trace.events[0] == (memplan::Event{Kind::node, 7}));
  EXPECT_EQ(trace.origins.at(trace.allocations[0].origin).module, "layer");
  EXPECT_EQ(trace.shape.elements, 64U * 64);

  memplan::PlanningAllocator planned(memplan::plan_trace(trace));
  {
    const auto run = planned.run();
    memplan::enter_node(7);
    output = model(inputs);
  }
  EXPECT_TRUE(output.equal(expected));
  EXPECT_GT(std::as_const(planned).stats().planned_bytes, 0U);
  EXPECT_THROW(memplan::PlanningAllocator({stored_trace(), {0, 0, 0}}), memplan::Error);

  memplan::ModelMemory memory;
  memory.add_trace(trace);
  expect_replay(memory);

  memplan::TracingAllocator brief({.max_events = 1, .module_name = name});
  {
    const auto run = brief.run();
    output = model(inputs);
  }
  EXPECT_THROW(brief.trace(), memplan::Error);

  memplan::TracingAllocator usual;
  Derived installing;
  Derived not_installing(0);
  const std::vector<memplan::RunAllocator*> allocators = {&usual, &planned, &installing,
                                                          &not_installing};
  for (memplan::RunAllocator* const allocator : allocators) {
    const c10::DataPtr data = allocator->allocate(4);
    allocator->copy_data(data.get(), "abc", 4);
    EXPECT_STREQ(static_cast<const char*>(data.get()), "abc");
    EXPECT_NE(allocator->raw_deleter(), nullptr);
    c10::Allocator& base = *allocator;
    base.raw_deallocate(base.raw_allocate(64));
  }
}

TEST(Surface3ed173e, EmbeddedPlans) {
  torch::jit::Module module("Model");
  module.define("def forward(self, x):\n  return torch.tanh(x + 1) * 2\n");
  EXPECT_EQ(memplan::embedded_memory(module), nullptr);
  std::stringstream file;
  memplan::embed(module, {request()}).save(file);
  torch::jit::Module embedded = torch::jit::load(file);
  const std::shared_ptr<memplan::ModelMemory> memory = memplan::embedded_memory(embedded);
  ASSERT_NE(memory, nullptr);
  EXPECT_TRUE(embedded.forward(request()).toTensor().equal(model(request())));
  EXPECT_EQ(memory->stats().runs_replayed, 1U);

  torch::jit::Module stored = torch::jit::load(fixture("embedded_v1.pt").string());
  EXPECT_EQ(stored.forward({at::ones({8, 8})}).toTensor().item<float>(), 192);
  EXPECT_GT(memplan::embedded_memory(stored)->stats().planned_bytes, 0U);
}

}  // namespace
}  // namespace released
