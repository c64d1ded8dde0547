#include "admission/turns.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>

namespace memplan::test {
namespace {

using detail::Seconds;

class TwoCores : public testing::Test {
 protected:
  struct Client : detail::Reservation, detail::Turn {};

  ~TwoCores() override { turns.clear(); }

  Client& arrive(double seconds) {
    Client& client = clients.emplace_back();
    client.arrival = clients.size();
    client.holder = &client;
    client.work = Seconds(seconds);
    turns.add(client);
    decide();
    return client;
  }
  void decide() {
    while (turns.decide(2, Seconds(0)) != nullptr) continue;
  }
  void end(Client& client) { turns.remove(client), decide(); }
  std::size_t holders() const { return std::ranges::count_if(clients, &Client::is_held); }

  std::deque<Client> clients;
  detail::Turns turns;
};

TEST_F(TwoCores, AShortOneStartsBesideLongOnesAndAMuchShorterOneBesideThat) {
  for (int count = 0; count < 4; ++count) arrive(10);
  EXPECT_EQ(holders(), 2);
  Client& first = arrive(1);
  const Client& second = arrive(1);
  EXPECT_TRUE(first.is_held() && !second.is_held() && arrive(0.1).is_held());
  end(first);
  EXPECT_FALSE(second.is_held());
  end(clients.back());
  EXPECT_TRUE(second.is_held());
}

TEST_F(TwoCores, ShortOnesNeverTakeTheTurnOfALongOneThatCameFirst) {
  for (int count = 0; count < 3; ++count) arrive(10);
  for (int count = 0; count < 8; ++count) arrive(1);
  end(clients[0]);
  EXPECT_TRUE(clients[2].is_held());
}

TEST_F(TwoCores, TheyWidenWhileTheirHoldersSleepAndNarrowOnceThoseWork) {
  for (int count = 0; count < 100; ++count) arrive(1);
  for (int looks = 0; looks < 3; ++looks) turns.note_use(1), decide();
  EXPECT_EQ(holders(), 2);
  for (int looks = 0; looks < 2; ++looks) turns.note_use(0), decide();
  EXPECT_EQ(holders(), 100);
  turns.clear();
  for (int looks = 0; looks < 40; ++looks) turns.note_use(1);
  for (int count = 0; count < 100; ++count) arrive(1);
  EXPECT_EQ(holders(), 2);
}

}  // namespace
}  // namespace memplan::test
