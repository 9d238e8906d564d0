// On a device with many CQs the watch sets alarms instead of polling. Nobody may notice.

#include <sys/wait.h>

#include <filesystem>
#include <thread>

#include "guard/cases/fixture.h"

namespace tailrace::probe {
namespace {

class Crowd : public OnDevice {
 protected:
  Crowd() { fill(bench_); }

  static void fill(Bench& bench) {
    for (int i = 0; i < 256; ++i) bench.make_cq(1, Events::kNone).watched = false;
  }

  /// Long enough for the watch to find a CQ at rest, and to leave it.
  static void rest() { std::this_thread::sleep_for(300ms); }

  /// It has receives posted and an unsignaled WRITE behind it, so both its CQs are watched.
  static Pair resting_pair(Bench& bench, Events of_sends) {
    const Pair pair =
        bench.connect({.send_cq = &bench.make_cq(64, of_sends), .recv_cq = &bench.make_cq(64)});
    pair.qp.receive(4, Expect::kOutstanding);
    pair.qp.send(1, Expect::kUnwatched, kUnsignaledWrite);
    rest();
    return pair;
  }

  /// Fails the QP on its send CQ, and sleeps on the other for the flush.
  static void fail_unpolled(Bench& bench, Qp& qp) {
    qp.recv_cq().arm();
    qp.expect_flush();
    qp.send(1, Expect::kCause, kBadSend);
    qp.recv_cq().await_event();
    bench.collect(qp.recv_cq(), qp.receives);
  }
};

TEST_F(Crowd, AnErrorIsNoticedOnACqThatHasNoChannel) {
  Qp& qp = resting_pair(bench_, Events::kNone).qp;
  EXPECT_EQ(qp.send_cq().get()->channel, nullptr);
  EXPECT_NO_THROW(fail_unpolled(bench_, qp));
}

TEST_F(Crowd, AnErrorIsNoticedOnAnUnarmedCqAndWakesNobodyThere) {
  Qp& qp = resting_pair(bench_, Events::kOwnChannel).qp;
  EXPECT_NO_THROW(fail_unpolled(bench_, qp));
  EXPECT_NO_THROW(qp.send_cq().require_no_event());
}

TEST_F(Crowd, AnErrorIsNoticedOnAnArmedCqWhoseEventNobodyReads) {
  Qp& qp = resting_pair(bench_, Events::kOwnChannel).qp;
  qp.send_cq().arm();
  rest();
  EXPECT_NO_THROW(fail_unpolled(bench_, qp));
  EXPECT_NO_THROW(qp.send_cq().await_event());
}

TEST_F(Crowd, AnErrorIsNoticedAfterASuccessHasUsedTheAlarmUp) {
  Qp& qp = resting_pair(bench_, Events::kNone).qp;
  qp.send(1, Expect::kSuccess, kWrite);
  qp.send(1, Expect::kUnwatched, kUnsignaledWrite);
  rest();
  EXPECT_NO_THROW(fail_unpolled(bench_, qp));
}

TEST_F(Crowd, AnArmingOverAnAlarmGetsOneEvent) {
  Qp& qp = resting_pair(bench_, Events::kOwnChannel).qp;
  qp.send_cq().arm();
  EXPECT_NO_THROW(qp.send_cq().require_no_event());
  qp.send(1, Expect::kSuccess, kWrite);
  EXPECT_NO_THROW(qp.send_cq().await_event());
  qp.send(1, Expect::kSuccess, kWrite);
  EXPECT_NO_THROW(bench_.collect());
  EXPECT_NO_THROW(qp.send_cq().require_no_event());
}

/// For the software NIC: the kernel would destroy the parent's objects too.
using ForkedCrowd = Crowd;

TEST_F(ForkedCrowd, AChildThatDestroysItsCopyOfACqLeavesTheParentsAlarmSilent) {
  Qp& qp = resting_pair(bench_, Events::kOwnChannel).qp;
  const pid_t child = fork();
  if (child == 0) _exit(ibv_destroy_qp(qp.get()) | ibv_destroy_cq(qp.send_cq().get()));
  int status = -1;
  waitpid(child, &status, 0);
  ASSERT_EQ(status, 0);
  qp.send(1, Expect::kSuccess, kWrite);
  EXPECT_NO_THROW(qp.send_cq().require_no_event());
}

TEST_F(Crowd, ClosingTheDeviceLeavesNoDescriptor) {
  const auto descriptors = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  };
  if (bench_.device.through_cm()) GTEST_SKIP() << "librdmacm keeps the device open";
  const auto use_another = [this] {
    Bench another(bench_.settings);
    fill(another);
    resting_pair(another, Events::kNone).qp.destroy();
  };
  use_another();  // The first may open what the process keeps.
  const auto before = descriptors();
  use_another();
  EXPECT_EQ(descriptors(), before);
}

}  // namespace
}  // namespace tailrace::probe
