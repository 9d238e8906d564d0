#include "cli/settings.h"

#include <fcntl.h>

#include <cstring>
#include <filesystem>
#include <random>

#include "check/suppressions.h"
#include "cli/failure.h"
#include "base/descriptor.h"
#include "base/log.h"
#include "trace/trace.h"
#include "fabric/directory.h"
#include "fault/rule.h"
#include "nic/model/profile.h"

namespace tailrace::cli {
namespace {

namespace fs = std::filesystem;

/// Asks the file system and not libibverbs, which would load every provider first.
bool host_has_devices() {
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator("/dev/infiniband", missing)) {
    if (entry.path().filename().string().starts_with("uverbs")) return true;
  }
  return false;
}

std::string choose_nic(const std::string& name) {
  if (name.empty() || name == "auto") {
    if (host_has_devices()) return "host";
    log("this host has no RDMA device; using the software NIC (--nic ideal)");
    return "ideal";
  }
  if (name == "host" && !host_has_devices()) {
    fail("--nic host: this host has no RDMA device (no uverbs file in /dev/infiniband)");
  }
  if (name == "host" || nic::find_profile(name) != nullptr) return name;
  std::string choices = "auto, host";
  for (const nic::Profile& profile : nic::profiles()) choices += fmt::format(", {}", profile.name);
  fail("unknown NIC {:?}; choose from {}", name, choices);
}

void make_absolute(std::string& path, const char* variable) {
  if (path.empty()) return;
  path = fs::absolute(path);
  setenv(variable, path.c_str(), 1);
}

void start_report(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  if (!file) fail("cannot write the report {:?}: {}", path, strerror(errno));
}

/// A trace that a running program writes to is joined, and any other replaced.
void start_trace(const std::string& path) {
  if (fs::exists(path) && !fs::is_regular_file(path))
    fail("the trace {:?} must be a regular file", path);
  const Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  struct flock alone {
    .l_type = F_WRLCK
  };
  if (file && fcntl(file.get(), F_OFD_SETLK, &alone) != 0 && errno == EAGAIN) return;
  if (!file || ftruncate(file.get(), 0) != 0 ||
      write(file.get(), trace::kEmptyTrace.data(), trace::kEmptyTrace.size()) < 0) {
    fail("cannot write the trace {:?}: {}", path, strerror(errno));
  }
}

/// A random choice that nobody could repeat would be of little use.
void settle_seed(Options& options) {
  const std::vector<fault::Rule> rules = value_or_fail(fault::parse_rules(options.fault));
  const auto by_chance = [](const fault::Rule& rule) {
    return rule.probability < 1 || rule.action == fault::Action::kScramble;
  };
  if (options.seed || std::none_of(rules.begin(), rules.end(), by_chance)) return;
  options.seed = std::random_device()();
  setenv(variable::kSeed, std::to_string(*options.seed).c_str(), 1);
  log("--seed {} repeats this run's random choices", *options.seed);
}

}  // namespace

Options settle_options() {
  Options options = value_or_fail(options_from_environment());
  value_or_fail(check::Suppressions::load(options.suppress));
  settle_seed(options);
  options.nic = choose_nic(options.nic);
  setenv(variable::kNic, options.nic.c_str(), 1);
  if (options.nic != "host") {
    const fabric::Directory fabric = value_or_fail(fabric::open_directory(options.fabric));
    // The default stays unnamed, so that a child that changes its user gets that user's fabric.
    if (!options.fabric.empty()) setenv(variable::kFabric, fabric.path.c_str(), 1);
    options.fabric = fabric.path;
  }
  if (!options.report.empty()) start_report(options.report);
  if (!options.trace.empty()) start_trace(options.trace);
  make_absolute(options.report, variable::kReport);
  make_absolute(options.trace, variable::kTrace);
  make_absolute(options.suppress, variable::kSuppress);
  return options;
}

}  // namespace tailrace::cli
