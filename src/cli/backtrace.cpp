#include "cli/backtrace.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <set>

#include "check/symbols.h"
#include "cli/process.h"
#include "cli/status_reader.h"

namespace tailrace::cli {
namespace {

constexpr size_t kHangRequestsShown = 3;

void add_descendants(pid_t parent, std::vector<pid_t>& found) {
  for (const pid_t child : children_of(parent)) {
    found.push_back(child);
    add_descendants(child, found);
  }
}

bool is_tailrace_thread(pid_t pid, pid_t thread) {
  return thread != pid &&
         read_file(fmt::format("/proc/{}/task/{}/comm", pid, thread)).starts_with("tailrace");
}

bool is_runtime(const check::Frame& frame) {
  return frame.is_plumbing() || frame.module.empty() || frame.module.starts_with('[') ||
         frame.file.starts_with("/usr/include/") ||
         frame.module.find("/libc.so") != std::string::npos ||
         frame.module.find("-rdmav") != std::string::npos;
}

/// The program's own innermost function. A thread that spins is caught at a different line each
/// time, so the line is no part of the cause.
std::string waiting_place(const std::vector<check::Frame>& frames) {
  const auto own = std::find_if_not(frames.begin(), frames.end(), is_runtime);
  return own != frames.end() && !own->function.empty() ? " in " + own->function : "";
}

/// Of the frames inside Tailrace, keeps the verb that the program called.
std::vector<check::Frame> without_our_frames(const std::vector<check::Frame>& frames) {
  const auto outermost =
      std::find_if(frames.rbegin(), frames.rend(), [](const check::Frame& frame) {
        return frame.module.find("libtailrace") != std::string::npos;
      });
  if (outermost == frames.rend()) return frames;
  return {outermost.base() - (outermost->function.starts_with("ibv_") ? 1 : 0), frames.end()};
}

void examine_process(pid_t pid, const std::optional<ProcessView>& status_file,
                     std::set<std::string>& places, std::string& detail) {
  const std::string program = printable(program_name(pid));
  detail += fmt::format("{}[{}]\n{}", program, pid,
                        status_file ? describe_queues(*status_file, "  ", kHangRequestsShown) : "");
  const Explained<std::vector<check::ThreadStack>> stacks = check::Symbols(pid).stacks();
  if (!stacks) detail += fmt::format("  no stacks: {}\n", stacks.error());
  std::string place;
  for (const check::ThreadStack& stack : stacks.value_or(std::vector<check::ThreadStack>{})) {
    if (is_tailrace_thread(pid, stack.thread)) continue;
    const std::vector<check::Frame> frames = without_our_frames(stack.frames);
    detail += fmt::format("  thread {}{}\n", stack.thread, check::describe(frames, "    "));
    if (stack.thread == pid) place = waiting_place(frames);
  }
  places.insert(program + place);
}

}  // namespace

Problem examine_hang(pid_t ancestor) {
  std::vector<pid_t> processes;
  add_descendants(ancestor, processes);
  std::erase_if(processes, [](pid_t pid) { return process_state(pid).dead; });
  std::map<pid_t, std::optional<ProcessView>> status_files;
  for (const pid_t pid : processes) status_files[pid] = read_status_file(pid);
  // A script that waits for an RDMA program is not what hangs.
  const bool any_file = std::any_of(status_files.begin(), status_files.end(),
                                    [](const auto& entry) { return entry.second.has_value(); });

  std::set<std::string> places;
  std::string detail;
  for (const auto& [pid, status_file] : status_files) {
    if (status_file || !any_file) examine_process(pid, status_file, places, detail);
  }
  return {"hang", fmt::format("{}", fmt::join(places, " and ")), detail};
}

std::optional<Problem> examine_status(int status) {
  constexpr std::pair<int, const char*> kCrashes[] = {
      {SIGSEGV, "SIGSEGV"}, {SIGBUS, "SIGBUS"},   {SIGABRT, "SIGABRT"}, {SIGILL, "SIGILL"},
      {SIGFPE, "SIGFPE"},   {SIGTRAP, "SIGTRAP"}, {SIGSYS, "SIGSYS"},   {SIGKILL, "SIGKILL"}};
  for (const auto& [number, name] : kCrashes) {
    if (status == 128 + number)
      return Problem{"crash", fmt::format("{} ({})", name, strsignal(number)), ""};
  }
  return std::nullopt;
}

}  // namespace tailrace::cli
