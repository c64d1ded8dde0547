#include "run/model_state.h"

#include "base/units.h"
#include "room/kernel_cache.h"
#include "run/thread_runs.h"

namespace memplan::detail {
namespace {

// Under a limit, a run does without an arena that is far above its estimate. That is a quarter for
// a plan that was not traced for its class, and as much again for one that was.
constexpr std::uint64_t tolerated_arena_excess = 4;
constexpr std::uint64_t negligible_arena_bytes = 1 << 20;

// A first dimension up to this may well be the channels of an image.
constexpr std::uint64_t most_channels = 4;

bool is_wasteful(const Choice& choice, const Estimate& estimate) {
  const std::uint64_t likely = estimate.likely_bytes.value_or(0);
  const bool is_own = !choice.schedule->is_derived && choice.basis == Basis::settled;
  return choice.schedule->arena_bytes >
         likely + likely / (is_own ? 1 : tolerated_arena_excess) + negligible_arena_bytes;
}

}  // namespace

ModelState::ModelState(Runtime& runtime, Options options, Host host)
    : RunOwner(runtime, options),
      options_(std::move(options)),
      host_(std::move(host)),
      log_(options_),
      store_(
          std::make_shared<PlanStore>(options_, pool_budget(), runtime.background, runtime.pool)),
      account_(runtime.gate, Limits(options_, runtime.system)),
      kinds_(account_, [this] { reporter_.post(true); }),
      totals_(runtime.pool),
      observer_(runtime.system, host_.signs),
      reporter_(runtime, options_, account_, [this] { return stats(); }),
      awaits_kernel_cache_(account_.limits.takes_stored_kernel_cache) {
  has_set_kernel_cache_ = bound_kernel_caches(account_.limits, false, runtime.system, log_);
  warn_about_limit();
}

ModelState::~ModelState() {
  try {
    runtime().models.reports.note_end(reporter_.label(), stats());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only a report is out of date.
  }
}

std::shared_ptr<ModelState> ModelState::make(Runtime& runtime, Options options, Host host) {
  const std::shared_ptr<ModelState> model(
      new ModelState(runtime, std::move(options), std::move(host)));
  runtime.models.add(model->reporter_.label(), model);
  return model;
}

void ModelState::note_first_run() {
  if (awaits_kernel_cache_.exchange(false, std::memory_order_relaxed)) {
    log_.info("kernel_cache is auto, and no plan that was loaded recorded a value");
  }
  reporter_.note_first_run();
}

PlanFiles::Loaded ModelState::load(const std::filesystem::path& path, const Environment& here) {
  PlanFiles::Loaded loaded = store_->load(path, here);
  note_loaded(loaded.schedules);
  kinds_.add(loaded.requests);
  return loaded;
}

void ModelState::add(PlanFile content) {
  std::vector<std::shared_ptr<const Schedule>> schedules;
  schedules.reserve(content.plans.size());
  for (Plan& plan : content.plans) schedules.push_back(std::make_shared<Schedule>(std::move(plan)));
  store_->add_plans(schedules);
  note_loaded(schedules);
  kinds_.add(content.requests);
}

// True if there was something new. A worker keeps its own plans, which its own runs have tried.
bool ModelState::learn_from_service(int threads) {
  const auto folder = runtime().gate.service_folder();
  std::optional<PlanFile> content = folder ? shared_plans_.read_if_new(*folder) : std::nullopt;
  if (!content) return false;
  std::erase_if(content->plans, [&](const Plan& plan) {
    return plan.trace.environment != Environment{host_.version, threads};
  });
  store_->add_missing_plans(std::move(content->plans));
  kinds_.add(content->requests);
  return true;
}

// The job comes after the planning of the run's trace, so the file holds that plan too.
void ModelState::teach_service(int threads) {
  if (!runtime().gate.service_folder() || !shared_plans_.note_lesson()) return;
  runtime().background.submit(store_.get(), [model = weak_from_this(), threads] {
    const std::shared_ptr<ModelState> self = model.lock();
    const auto folder = self ? self->runtime().gate.service_folder() : std::nullopt;
    if (!folder) return;
    self->learn_from_service(threads);
    self->shared_plans_.write(*folder, self->content_to_store());
  });
}

void ModelState::note_loaded(std::span<const std::shared_ptr<const Schedule>> schedules) {
  std::uint64_t recorded = 0;
  for (const auto& schedule : schedules) {
    reporter_.health().note_stored(schedule->plan.trace);
    recorded = std::max(recorded, schedule->plan.trace.kernel_cache);
  }
  if (recorded == 0 || !awaits_kernel_cache_.exchange(false, std::memory_order_relaxed)) return;
  Limits limits = account_.limits;
  limits.kernel_cache = std::min(recorded, KernelNeeds::full_cache);
  bound_kernel_caches(limits, has_set_kernel_cache_, runtime().system, log_);
}

void ModelState::add_trace(Trace trace) {
  reporter_.health().note_stored(trace);
  store_->add_trace(std::move(trace));
}

PlanFile ModelState::content_to_store() const {
  std::vector<Plan> all = plans();
  const std::uint64_t wanted = runtime().models.kernels().wanted;
  for (Plan& plan : all) {
    if (plan.trace.kernels > 0) plan.trace.kernel_cache = wanted;
    if (!options_.name.empty()) plan.trace.model = options_.name;
  }
  return {std::move(all), kinds_.records()};
}

void ModelState::warn_about_limit() const {
  const std::optional<std::uint64_t> limit = account_.limits.memory_bytes;
  if (!limit) return;
  static constinit std::atomic<bool> has_told_of_machine{false};
  if (account_.limits.is_share_of_machine && !has_told_of_machine.exchange(true)) {
    log_.warn(
        "no container's limit can be read, so memory_limit is a share of the whole machine: " +
        in_mebibytes(*limit) + ". If there is a container, give its size in container_memory");
  }
  const std::uint64_t held = runtime().system.anonymous_bytes();
  if (held == 0) {
    log_.warn(
        "this system does not tell the process's memory, so memory_limit counts only tensors");
  } else if (less(held, runtime().pool.usage().resident_bytes) >= *limit) {
    log_.warn("memory_limit is " + in_mebibytes(*limit) + ", which is below the " +
              in_mebibytes(held) +
              " that the process already holds. Every request will be refused");
  } else if (!runtime().system.accuracy().tells_file_pages) {
    log_.warn(
        "this system does not tell mapped files from other memory, so the libraries count "
        "against memory_limit too");
  } else if (!runtime().system.accuracy().trims_all_threads) {
    log_.warn(
        "mimalloc keeps what idle threads have freed, which counts against memory_limit and cannot "
        "be trimmed. Use tcmalloc or jemalloc");
  }
}

std::shared_ptr<RunState> ModelState::open(RunShape shape) noexcept {
  return open_run(shared_from_this(), std::move(shape), Nesting::waits);
}

std::shared_ptr<RequestState> ModelState::make_request(const std::string& name,
                                                       RequestSizes sizes) {
  if (!options_.enabled || !runtime().gate.has_limit()) return nullptr;
  forget_latest_refusal();
  runtime().models.start();
  RequestKind& kind = kinds_.named(name, sizes.values.size());
  const int threads = host_.threads != nullptr ? host_.threads() : 1;
  if (account_.limits.service_identity && !kind.history.has_samples()) learn_from_service(threads);
  return std::make_shared<RequestState>(std::shared_ptr<RequestKinds>(shared_from_this(), &kinds_),
                                        kind, std::move(sizes), name.empty() ? "request" : name,
                                        threads);
}

RequestKinds* ModelState::request_kinds() {
  return runtime().gate.has_limit() || account_.limits.asks_for_turns() ? &kinds_ : nullptr;
}

Estimate ModelState::estimate(const RunShape& shape) {
  const Estimate own = store_->estimate(shape);
  const bool asks_others = !own.likely_bytes && account_.limits.service_identity;
  return asks_others && learn_from_service(shape.threads) ? store_->estimate(shape) : own;
}

std::pair<Estimate, std::shared_ptr<const Schedule>> ModelState::outlook(const RunShape& shape) {
  const Estimate its_estimate = estimate(shape);
  Choice choice = store_->choose(shape);
  if (choice.schedule && is_wasteful(choice, its_estimate)) choice.schedule.reset();
  return {its_estimate, std::move(choice.schedule)};
}

std::string ModelState::advice_on(const RunShape& shape, const Refusal& refusal) {
  const InputShape whole = shape.shape();
  const std::uint64_t rows = rows_of(whole);
  if (refusal.reason != MemoryLimitError::Reason::too_large || rows < 2) return {};
  const auto need = [&](std::uint64_t fewer) {
    return store_->estimate(RunShape(with_rows(whole, fewer), shape.threads)).likely_bytes;
  };
  const std::optional<std::uint64_t> fit =
      largest_within(less(refusal.available_bytes, Gate::request_margin_bytes), rows - 1, need);
  if (!limits().splits_batches && (fit || (rows > most_channels && !need(1)))) {
    note_batch({.bytes = refusal.needed_bytes, .rows_that_fit = fit});
  }
  return fit ? "A batch of " + std::to_string(*fit) + " would fit." : "";
}

void ModelState::note_batch(const Health::LargeBatch& batch) {
  if (reporter_.health().note_large_batch(batch)) reporter_.post(true);
  if (limits().splits_batches && !has_warned_of_batch_.exchange(true, std::memory_order_relaxed)) {
    log_.warn(in_one_line(finding_of_large_batch(batch)));
  }
}

RunSetup ModelState::prepare(const RunShape& shape) {
  if (!has_run_.load(std::memory_order_relaxed) &&
      !has_run_.exchange(true, std::memory_order_relaxed)) {
    if (account_.limits.service_identity) learn_from_service(shape.threads);
    note_first_run();
  }
  Choice choice = store_->choose(shape);
  const bool leases_arena = !runtime().gate.has_limit() || !choice.schedule ||
                            choice.schedule->arena_bytes <= negligible_arena_bytes ||
                            !is_wasteful(choice, store_->estimate(shape));
  RunSetup setup{
      .schedule = std::move(choice.schedule), .leases_arena = leases_arena, .basis = choice.basis};
  if (choice.traces) {
    setup.max_trace_events = options_.max_trace_events;
    if (host_.make_origin_source != nullptr) setup.origins = host_.make_origin_source();
  }
  return setup;
}

void ModelState::finish(const RunShape& shape, RunReport& run) {
  observer_.end(run);
  totals_.add(run);
  reporter_.note_finished(shape, run);
  store_->learn(shape, run, host_.version);
  if (!account_.limits.service_identity) return;
  const std::uint64_t lessons = kinds_.lessons.load(std::memory_order_relaxed);
  if (lessons_taught_.exchange(lessons, std::memory_order_relaxed) != lessons || run.traced) {
    teach_service(shape.threads);
  }
}

Explanation with_process(Explanation explanation, const Report& report) {
  const Scene& scene = report.scene;
  explanation.limit_bytes = scene.limit_bytes;
  explanation.counted_bytes = scene.counted_bytes;
  explanation.service_workers = scene.workers;
  explanation.room_bytes = scene.room_bytes;
  explanation.spilled_bytes = scene.spilled_bytes;
  explanation.requests = scene.requests;
  std::ranges::copy(report.findings, std::back_inserter(explanation.findings));
  std::ranges::stable_sort(explanation.findings, std::greater(), &Finding::bytes);
  return explanation;
}

// A leak is the process's, and would make every healthy model seem ill.
Explanation ModelState::explain() const {
  Report report{.scene = runtime().gate.scene()};
  report.findings = findings_of_process(report.scene, nullptr);
  return with_process(reporter_.explain(), report);
}

Stats ModelState::stats() const {
  Stats stats = totals_.read();
  store_->describe(stats);
  runtime().gate.describe(account_, stats);
  stats.recent_planned_share = reporter_.health().recent_planned_share();
  return stats;
}

}  // namespace memplan::detail
