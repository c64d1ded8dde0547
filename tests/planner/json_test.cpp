#include "buffer_set.h"
#include "planner/support.h"
#include "whole_file.h"

namespace memplan::test {
namespace {

using enum Event::Kind;

// The content of the version 1 fixtures.
Plan sample_plan() {
  const Trace trace{.events = {{node, 7},
                               {allocate, 0},
                               {allocate, 1},
                               {free, 0},
                               {allocate, 2},
                               {allocate, 3},
                               {free, 1},
                               {free, 3}},
                    .allocations = {{100, 0}, {64, 1}, {40, 1}, {128, 0}},
                    .origins = {{"aten::conv2d", "stem"}, {"aten::relu", ""}},
                    .shape = {0xfedcba9876543210, 1, 2, 150528},
                    .environment = {"2.13.0", 2}};
  return {trace, {0, 128, 0}};
}

// The content of the version 2 fixtures.
Plan plan_with_dimensions() {
  Plan plan = sample_plan();
  plan.trace.shape.tensors = {{"float32", {1, 3, 224, 224}}, {"int64", {}}};
  plan.trace.calls = {0, 1, 3};
  plan.trace.worst_bytes = 512;
  return plan;
}

std::string edited(const std::string& from, const std::string& to) {
  std::string text = format_plans({sample_plan()});
  return text.replace(text.find(from), from.size(), to);
}

TEST(Trace, GivesBuffersForWhatItFrees) {
  EXPECT_EQ(buffers_of(sample_plan().trace),
            (std::vector<Buffer>{{1, 3, 128, 64}, {2, 6, 64, 64}, {5, 7, 128, 64}}));
  EXPECT_EQ(verify_plan(plan_trace(sample_plan().trace)), 192);
}

TEST(JsonFiles, Version1StillOpens) {
  EXPECT_EQ(load_trace(fixture("trace_v1.json")), sample_plan().trace);
  EXPECT_EQ(load_plans(fixture("plans_v1.json")), std::vector{sample_plan()});
  const BufferSet json = load_buffer_sets(fixture("buffers_v1.json")).at(0);
  const BufferSet csv = load_buffer_sets(fixture("plan_v1.csv")).at(0);
  EXPECT_EQ(json.buffers, csv.buffers);
  EXPECT_EQ(json.ids, (std::vector<std::string>{"weights", "=scratch", "a, b", "out"}));
  EXPECT_EQ(csv.ids, json.ids);
  EXPECT_EQ(csv.buffers[0], (Buffer{0, 10, 100, 1, 0, {{2, 5}, {6, 8, 0, 20}}}));
}

TEST(JsonFiles, Version2StillOpens) {
  EXPECT_EQ(load_trace(fixture("trace_v2.json")), plan_with_dimensions().trace);
  EXPECT_EQ(load_plans(fixture("plans_v2.json")), std::vector{plan_with_dimensions()});
  EXPECT_EQ(to_string(plan_with_dimensions().trace.shape), "1,3,224,224 int64:()");
}

TEST(JsonFiles, RoundTrip) {
  const ScratchFile file("round.json");
  const std::vector<Plan> plans = {plan_with_dimensions(), {}, sample_plan()};
  save_plans(plans, file.path);
  EXPECT_EQ(load_plans(file.path), plans);
  EXPECT_THAT([&] { load_trace(file.path); }, refuses("round.json: this is a plan, not a trace"));
  save_trace(plans[0].trace, file.path);
  EXPECT_EQ(std::get<Trace>(load_trace_or_plans(file.path)), plans[0].trace);
  EXPECT_THAT([&] { load_plans(file.path); }, refuses("a trace, not a plan"));
}

TEST(JsonFiles, HoldMoreEventsThanOneTraceMay) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "takes over a minute under AddressSanitizer";
#endif
  Plan plan{{.origins = {{}}}};
  for (std::uint32_t id = 0; id < 100'000; ++id) {
    plan.trace.events.insert(plan.trace.events.end(), {{allocate, id}, {free, id}});
    plan.trace.allocations.push_back({64});
    plan.offsets.push_back(0);
  }
  // As many as the default options allow a model to hold.
  EXPECT_NO_THROW(format_plans(std::vector(64, plan)));
}

TEST(JsonFiles, SaveNamesThatAreNotUtf8) {
  Plan plan = sample_plan();
  plan.trace.origins[0].module = "a\xff\"\n";
  EXPECT_EQ(parse_plans(format_plans({plan}))[0].trace.origins[0].module, "a\xEF\xBF\xBD\"\n");
}

TEST(JsonFiles, IgnoreLayout) {
  std::string text = "\xEF\xBB\xBF";
  for (const char c : edited("stem", "\\u0073tem"))
    text += c == ',' ? " ,\r\n\t" : std::string(1, c);
  EXPECT_EQ(parse_plans(text), std::vector{sample_plan()});
}

TEST(JsonFiles, RefuseEditsByTheirCause) {
  const char* const cases[][3] = {
      {"[0,128,0]", "[0,64,0]", "plan 0: buffer 0 and buffer 1 overlap"},
      {"[0,128,0]", "[0,192,0]", "edited"},
      {"stem", "stern", "edited"},
      {"\"tensors\":[]", "\"tensors\":[[\"bool\",[2]]]", "edited"},
      {"\"worst_bytes\":0", "\"worst_bytes\":1", "edited"},
      {"[0,128,0]", "[0,130,0]", "not aligned"},
      {"[0,128,0]", "[0,128]", "2 offsets for 3 buffers"},
      {"[0,128,0]", "[0,-128,0]", "plans[0].offsets[1] must be a whole number"},
      {"[0,128,0]", "[0,17592186044416,0]", "limit of 2^44"},
      {"100,0", "100.5,0", "plans[0].trace.events[1][1] must be a whole number"},
      {"100,0", "\"100\",0", "must be a whole number"},
      {"100,0", "100", "list of 3 items"},
      {"100,0", "100,2", "origin 2"},
      {"\"f\",0", "\"f\",3", "event 3 frees allocation 3, which no earlier event made"},
      {"\"f\",1", "\"f\",0", "which event 3 freed"},
      {"\"n\"", "\"x\"", "must start with"},
      {"fedc", "wxyz", "hexadecimal"},
      {"\"version\":2", "\"version\":4,\"new\":[]", "newer memplan"},
      {"\"version\":2", "\"version\":1", "unknown member"},
      {"\"version\":2", "\"version\":2,\"version\":2", "'version' twice"},
      {"\"offsets\"", "\"offset\"", "unknown member 'offset'"},
      {"memplan-plans", "onnx", "not a memplan file"},
      {"[0,128,0]", "[0;128,0]", "not valid JSON"},
      {"[0,128,0]", "[[[[[[[[[[[[[[[[", "levels of nesting"}};
  for (const auto& edit : cases) {
    EXPECT_THAT([&] { parse_plans(edited(edit[0], edit[1])); }, refuses(edit[2])) << edit[1];
  }
}

TEST(JsonFiles, RefuseEveryTruncation) {
  const std::string text = format_plans({sample_plan()});
  for (std::size_t size = 1; size + 1 < text.size(); ++size) {
    ASSERT_THAT([&] { parse_plans(text.substr(0, size)); }, refuses("truncated")) << size;
  }
}

TEST(JsonFiles, RefuseInputPastTheLimits) {
  EXPECT_THAT([] { parse_plans(std::string(2 << 20, '\n')); }, refuses("between values"));
  std::string list = "[";
  for (int i = 0; i <= 4'000'000; ++i) list += "0,";
  EXPECT_THAT([&] { parse_plans(list); }, refuses("limit of 4000000 events"));
  const ScratchFile file("large.json");
  write_whole_file(file.path, "");
  std::filesystem::resize_file(file.path, (512 << 20) + 1);
  EXPECT_THAT([&] { load_plans(file.path); }, refuses("larger than the limit"));
}

TEST(JsonFiles, AnUnsoundPlanLeavesTheFileUntouched) {
  const ScratchFile file("kept.json");
  Plan plan = sample_plan();
  save_plans({plan}, file.path);
  plan.offsets[1] = 0;
  EXPECT_THAT([&] { save_plans({plan}, file.path); }, refuses("overlap"));
  EXPECT_EQ(load_plans(file.path), std::vector{sample_plan()});
}

TEST(JsonFiles, AReadOnlyFileIsNotReplaced) {
  const ScratchFile file("read_only.json");
  save_plans({sample_plan()}, file.path);
  std::filesystem::permissions(file.path, std::filesystem::perms::owner_read);
  EXPECT_THAT([&] { save_plans({}, file.path); }, refuses("Permission denied"));
  EXPECT_EQ(load_plans(file.path), std::vector{sample_plan()});
}

TEST(JsonFiles, SavingFollowsLinksToAFileThatIsNotThereYet) {
  const ScratchFile outer("outer.json");
  const ScratchFile inner("inner.json");
  const ScratchFile target("target.json");
  std::filesystem::create_symlink(inner.path, outer.path);
  std::filesystem::create_symlink(target.path.filename(), inner.path);
  save_plans({sample_plan()}, outer.path);
  EXPECT_TRUE(is_symlink(outer.path) && is_symlink(inner.path));
  EXPECT_EQ(load_plans(target.path), std::vector{sample_plan()});

  std::filesystem::remove(target.path);
  std::filesystem::create_symlink(outer.path, target.path);
  EXPECT_THAT([&] { save_plans({}, outer.path); }, refuses("Too many levels"));
}

TEST(JsonFiles, AreNotSavedUnderTheNameOfACsvFile) {
  const ScratchFile file("plans.CSV");
  EXPECT_THAT([&] { save_plans({sample_plan()}, file.path); }, refuses("must not end in .csv"));
  EXPECT_THAT([&] { save_trace(sample_plan().trace, file.path); }, refuses("must not end in .csv"));
  EXPECT_FALSE(exists(file.path));
}

}  // namespace
}  // namespace memplan::test
