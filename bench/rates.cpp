// What healthy traffic costs. Each case takes the median of many short spans, so that a moment
// without the CPU does not count.

#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <barrier>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <thread>

#include "rig.h"

namespace tailrace::bench {
namespace {

template <class Step>
double median_ns(int spans, int steps, Step step) {
  std::vector<double> samples(spans);
  for (double& sample : samples) {
    const auto start = Clock::now();
    for (int i = 0; i < steps; ++i) step();
    sample = ns_since(start) / steps;
  }
  return median(samples);
}

struct Footprint {
  double mapped;
  double resident;
};

Footprint footprint() {
  Footprint pages{};
  std::ifstream("/proc/self/statm") >> pages.mapped >> pages.resident;
  return {pages.mapped * getpagesize(), pages.resident * getpagesize()};
}

/// Of a CQ that has carried a round of healthy traffic.
Footprint footprint_of_entry(int entries) {
  ibv_context* context = open_device();
  const Footprint before = footprint();
  Rig rig(context, entries);
  ibv_qp* qp = rig.add_qp(1);
  rig.post_receive(qp);
  rig.post_send(qp);
  rig.collect(2, IBV_WC_SUCCESS);
  const Footprint after = footprint();
  return {(after.mapped - before.mapped) / entries, (after.resident - before.resident) / entries};
}

constexpr int kBatch = 16;

/// Gives each thread a QP and CQ of its own, and has it `measure` a round of traffic there: 16
/// receives and 16 sends, posted singly and polled together. Returns the highest figure.
template <class Measure>
double on_threads(int threads, Measure measure) {
  ibv_context* context = open_device();
  std::barrier ready(threads);
  std::vector<double> figures(threads);
  std::vector<std::thread> workers;
  workers.reserve(threads);
  for (int index = 0; index < threads; ++index) {
    workers.emplace_back([&, index] {
      pin_to(index);
      Rig rig(context, 8 * kBatch);
      ibv_qp* qp = rig.add_qp(2 * kBatch);
      ready.arrive_and_wait();
      figures[index] = measure([&] {
        for (int i = 0; i < kBatch; ++i) rig.post_receive(qp);
        for (int i = 0; i < kBatch; ++i) rig.post_send(qp);
        rig.collect(2 * kBatch, IBV_WC_SUCCESS);
      });
    });
  }
  for (std::thread& worker : workers) worker.join();
  return *std::max_element(figures.begin(), figures.end());
}

}  // namespace

double request_ns(int threads) {
  // A sample spans several fillings of a trace's queue, or the median would leave out the waits.
  const auto time_rounds = [](const auto& round) { return median_ns(40, 1000, round); };
  return on_threads(threads, time_rounds) / (2 * kBatch) / threads;
}

/// The program's own time, on a NIC that works beside it: the wait for the NIC is left out.
double host_request_ns(int batch) {
  Rig rig(open_device(), 4 * batch);
  ibv_qp* qp = rig.add_qp(batch);
  std::vector<double> samples(200);
  for (double& sample : samples) {
    sample = median_ns(1, 1, [&] {
      for (int i = 0; i < batch; ++i) rig.post_receive(qp);
      for (int i = 0; i < batch; ++i) rig.post_send(qp);
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    sample += median_ns(1, 1, [&] { rig.collect(2 * batch, IBV_WC_SUCCESS); });
  }
  return median(samples) / (2 * batch);
}

/// For sharing.py: two threads each write a mark before and after their traffic. Returns the
/// requests in between.
double marked_requests(int rounds) {
  alignas(64) static std::atomic<bool> mark;
  fprintf(stderr, "MARK %p\n", static_cast<void*>(&mark));
  return on_threads(2, [rounds](const auto& round) {
    round();  // The first binds symbols and establishes the connection.
    mark.store(true, std::memory_order_release);
    for (int i = 0; i < rounds; ++i) round();
    mark.store(false, std::memory_order_release);
    return 2.0 * kBatch * rounds;
  });
}

double empty_poll_ns(int qps) {
  Rig rig(open_device(), 2 * qps);
  for (int i = 0; i < qps; ++i) rig.post_receive(rig.add_qp(1));
  pin_to(0);
  ibv_wc wc;
  return median_ns(400, 10000, [&] { require(ibv_poll_cq(rig.cq, 1, &wc) == 0, "an empty poll"); });
}

/// Create, three transitions, destroy.
double connect_us(int qps) {
  Rig rig(open_device(), 16);
  const double ns = median_ns(21, qps, [&] {
    rig.add_qp(64);
    rig.destroy_qps();
  });
  return ns / 1e3;
}

/// Address space, which counts what is allocated whether or not it has been touched.
double qp_bytes(int depth) {
  constexpr int kQps = 8000;
  Rig rig(open_device(), 16);
  rig.qps.reserve(kQps + 1);
  rig.add_qp(depth);
  const double before = footprint().mapped;
  for (int i = 0; i < kQps; ++i) rig.add_qp(depth);
  return (footprint().mapped - before) / kQps;
}

double cq_entry_bytes(int entries) { return footprint_of_entry(entries).mapped; }
double cq_entry_resident_bytes(int entries) { return footprint_of_entry(entries).resident; }

/// A bare process_vm_writev loop into a child. MB is 2^20 bytes, as perftest has it.
double kernel_copy_mb_per_s(int bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const pid_t child = fork();
  if (child == 0) _exit(pause());
  pin_to(0);
  memset(memory, 1, bytes);
  const iovec range{memory, static_cast<size_t>(bytes)};
  bool copied = true;
  const double ns = median_ns(
      41, 20, [&] { copied &= process_vm_writev(child, &range, 1, &range, 1, 0) == bytes; });
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  require(copied, "process_vm_writev");
  return bytes / ns * 1e9 / (1 << 20);
}

}  // namespace tailrace::bench
