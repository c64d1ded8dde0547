#include "formats/csv.h"

#include "planner/support.h"

namespace memplan::test {
namespace {

TEST(Csv, ReadsFilesAsPeopleSaveThem) {
  for (const char* text : {
           "id,lower,upper,size\na,0,3,10\nb,2,5,7\n",
           "\xEF\xBB\xBFid,lower,upper,size\r\na,0,3,10\r\nb,2,5,7",
           "id,lower,upper,size\ra,0,3,10\rb,2,5,7\r",
           "ID;Lower;UPPER;Size\na;0;3;10\n;;;\nb;2;5;7\n",
           "id\tlower\tupper\tsize\na\t0\t3\t10\n\nb\t2\t5\t7\n\n",
           "\"id\",\"lower\",\"upper\",\"size\"\n\"a\",\"0\",\"3\",\"10\"\n \"b\" ,2,5,7\n",
           " id , lower , upper , size \n a , 0 , 3 , 10 \nb,+2,5.0,7\n",
           "\"Buffers, by size\n\nid,lower,upper,size,,\na,0,3,10,,\nb,2,5,7\n",
           "size,note,end,start,buffer_id\n10,\"x\ny\",2,0,a\n7,,4,2,b\n",
           "buffer,begin,upper,size,alignment,offset,gaps,hint\na,0,3,10,,,,-1\nb,2,5,7,1,,,4\n",
       }) {
    const BufferSet set = read_csv(text);
    EXPECT_EQ(set.buffers, (std::vector<Buffer>{{0, 3, 10}, {2, 5, 7}})) << text;
    EXPECT_EQ(set.ids, (std::vector<std::string>{"a", "b"})) << text;
    EXPECT_FALSE(set.offsets) << text;
  }
}

TEST(Csv, LeavesOutASpreadsheetsTotal) {
  const std::string start = "id,lower,upper,size\na,0,3,10\nb,2,5,7\n";
  for (const char* row : {"Total,2,8,17", "TOTAL:,,,17\n,,,\n", ",,Sum,17.0", ",2,8,17"}) {
    const BufferSet set = read_csv(start + row);
    EXPECT_EQ(set.buffers.size(), 2) << row;
    EXPECT_THAT(set.warning, testing::HasSubstr("line 4")) << row;
  }
  for (const char* row : {"Total,2,8,16", "c,2,8,17", "Total,1,8,17", "Total,2,8,17\nc,0,1,1"}) {
    const BufferSet set = read_csv(start + row);
    EXPECT_GT(set.buffers.size(), 2) << row;
    EXPECT_EQ(set.warning, "") << row;
  }
}

TEST(Csv, RefusesABadRowWithItsLine) {
  const std::string start = "id,lower,upper,size,alignment,offset,gaps\na,0,9,8,1,0,\n\n";
  const char* const cases[][2] = {
      {"b,0,1,-4,,,", "line 4: size '-4' is negative"},
      {"b,3,1,4,,,", "line 4 (id 'b'): its lifetime ends before it starts"},
      {"a,0,1,4,,,", "line 4 (id 'a'): duplicate id, first used on line 2"},
      {"b,0,1,4611686018427387900,,,", "line 4 (id 'b'): sizes, alignments and offsets add up"},
      {"b,0,1,99999999999999999999,,,", "line 4: size '99999999999999999999' is past the limit"},
      {"b,0,1,4,1,6,", "line 2 (id 'a') and line 4 (id 'b') overlap"},
      {"b,0,1,4,8,12,", "line 4 (id 'b'): its offset is not a multiple"},
      {"b,0,1,4,0,,", "line 4 (id 'b'): its alignment"},
      {"b,0,1,1.000,,,", "line 4: size '1.000' is not a whole number"},
      {"b,0,1,1.05E+06,,,", "line 4: size '1.05E+06' is not a whole number"},
      {"b,0,1,1,024,,,7", "line 4: it has 8 cells, but the header has 7"},
      {"b,0,1", "line 4: it has 3 cells"},
      {"b,,1,4,,,", "line 4: lower is empty"},
      {"\"b,0,1,4,,,", "line 4: a quote is never closed"},
      {"b,0,5,4,,,2", "line 4: gap '2' must look like"},
      {"b,0,5,4,,,2-6", "line 4 (id 'b'): a gap is outside"},
      {"b,0,5,4,,,1-3 2-4", "line 4 (id 'b'): its gaps overlap"},
      {"b,0,5,4,,,1-3@0:5", "line 4 (id 'b'): a gap keeps bytes"}};
  for (const auto& row : cases) {
    EXPECT_THAT([&] { read_csv(start + row[0]); }, refuses(row[1]));
  }
}

TEST(Csv, RefusesABadFile) {
  EXPECT_THAT([] { read_csv(""); }, refuses("no header found"));
  EXPECT_THAT([] { read_csv("x\nid,lower,upper\n"); },
              refuses("line 2: the header lacks the column 'size'"));
  EXPECT_THAT([] { read_csv("id,lower,upper,end,size\n"); }, refuses("'upper' and 'end'"));
  EXPECT_THAT([] { read_csv(std::string("\xFF\xFEi\0d\0", 6)); }, refuses("UTF-16"));
  EXPECT_THAT([] { read_csv(std::string(2'000'001, '\n')); }, refuses("limit of 2000000 lines"));
}

TEST(Csv, KeepsItsColumnsAndAddsOffsets) {
  BufferSet set =
      read_csv("Note;Buffer;start;end;size;gaps;hint\n\"x,y\";a;-5;9;8;4-5@0:2 -3--2;-1\n");
  EXPECT_EQ(set.buffers[0], (Buffer{-5, 10, 8, 1, {}, {{-3, -1}, {4, 6, 0, 2}}}));
  set.offsets = {{16}};
  EXPECT_EQ(write_csv(set),
            "Note,buffer,start,end,size,gaps,hint,offset\n\"x,y\",a,-5,9,8,'-3--2 4-5@0:2,-1,16\n");
}

TEST(Csv, TextStaysTextAndComesBack) {
  const char* const cases[][2] = {{"=1+1", "'=1+1"},   {"@x", "'@x"},   {"+1", "'+1"},
                                  {"-a", "'-a"},       {"-7", "-7"},    {"'=x", "''=x"},
                                  {"'x", "'x"},        {" =x", "' =x"}, {"a\"b", "\"a\"\"b\""},
                                  {"a\nb", "\"a\nb\""}};
  for (const auto& [id, cell] : cases) {
    const std::string text = write_csv({.buffers = {{0, 1, 1}}, .ids = {id}});
    EXPECT_THAT(text, testing::HasSubstr(cell));
    EXPECT_EQ(read_csv(text).ids[0], id);
  }
}

TEST(Csv, HoldsATrace) {
  const Trace trace = load_trace(fixture("trace_v1.json"));
  const ScratchFile file("trace.CSV");
  save_trace_or_csv(trace, file.path);
  const BufferSet set = load_buffer_sets(file.path).at(0);
  EXPECT_EQ(set.buffers, buffers_of(trace));
  EXPECT_EQ(set.ids, (std::vector<std::string>{"0", "1", "3"}));
  EXPECT_THAT(set.other_cells, testing::HasSubstr("aten::relu"));
}

}  // namespace
}  // namespace memplan::test
