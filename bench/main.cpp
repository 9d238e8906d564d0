// tailrace_bench CASE NUMBER prints one figure. scripts/bench runs it under `tailrace run`.

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "rig.h"

int main(int argc, char** argv) {
  using namespace tailrace::bench;
  constexpr struct {
    const char* name;
    const char* number;
    double (*run)(int);
  } kCases[] = {{"request-ns", "THREADS", request_ns},
                {"host-request-ns", "BATCH", host_request_ns},
                {"marked-requests", "ROUNDS", marked_requests},
                {"empty-poll-ns", "QPS", empty_poll_ns},
                {"connect-us", "QPS", connect_us},
                {"qp-bytes", "DEPTH", qp_bytes},
                {"kernel-copy-mb-per-s", "BYTES", kernel_copy_mb_per_s},
                {"flush-us", "REQUESTS", flush_us},
                {"late-post-us", "ROUNDS", late_post_us},
                {"drain-ms", "QPS", drain_ms},
                {"drain-and-destroy-us", "QPS", drain_and_destroy_us},
                {"destroy-on-srq-us", "QPS", destroy_on_srq_us},
                {"destroy-unpolled-us", "QPS", destroy_unpolled_us},
                {"destroy-after-overrun-us", "QPS", destroy_after_overrun_us},
                {"deregister-us", "REGIONS", deregister_us},
                {"idle-percent", "QPS", idle_percent},
                {"idle-unsignaled-percent", "QPS", idle_unsignaled_percent},
                {"rnr-percent", "QPS", rnr_percent},
                {"cq-entry-bytes", "ENTRIES", cq_entry_bytes},
                {"cq-entry-resident-bytes", "ENTRIES", cq_entry_resident_bytes}};
  for (const auto& entry : kCases) {
    if (argc == 3 && argv[1] == std::string_view(entry.name) && atoi(argv[2]) > 0) {
      printf("%.3f\n", entry.run(atoi(argv[2])));
      return 0;
    }
  }
  for (const auto& entry : kCases)
    fprintf(stderr, "usage: tailrace_bench %s %s\n", entry.name, entry.number);
  return 2;
}
