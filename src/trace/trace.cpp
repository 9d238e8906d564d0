#include "trace/trace.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cstring>
#include <deque>
#include <mutex>

#include "base/clock.h"
#include "base/errno_keeper.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/report.h"
#include "base/thread.h"

namespace tailrace::trace {
namespace {

constexpr off_t kChunkBytes = 64 << 10;
constexpr off_t kLimitBytes = 64 << 20;
/// Kept for the first chunks of processes that start late.
constexpr off_t kReserveBytes = 4 << 20;
constexpr size_t kMaxNameBytes = 1024;

/// The file is "[", chunks and "]". A chunk is spaces, which its process replaces with events, each
/// led by a comma. So whenever a process dies, the file is whole.
class Writer {
 public:
  explicit Writer(std::string path) : path_(std::move(path)) {}

  void write(std::string_view event) {
    const ErrnoKeeper keeper;
    const NoCancel no_cancel;
    const std::lock_guard lock(mutex_);
    if (failed_) return;
    const auto bytes = static_cast<off_t>(event.size());
    failed_ = !(hold_file() && (at_ + bytes <= chunk_end_ || next_chunk()) && put(event, at_));
    if (failed_) log("cannot write the trace {:?}: {}", path_, strerror(errno));
    at_ += bytes;
  }

  void before_fork() { mutex_.lock(); }
  void after_fork(bool in_child) {
    if (in_child) {  // A lock belongs to the open file, so the child needs its own.
      if (owns_descriptor()) close(fd_);
      fd_ = -1;
      chunks_.clear();
      at_ = chunk_end_ = 0;
    }
    mutex_.unlock();
  }

 private:
  /// The program may have closed our descriptor and opened a file of its own under that number.
  bool owns_descriptor() const {
    struct stat now {};
    return fd_ >= 0 && fstat(fd_, &now) == 0 && now.st_ino == file_.st_ino &&
           now.st_dev == file_.st_dev;
  }

  bool hold_file() {
    if (owns_descriptor()) return true;
    fd_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    struct flock in_use {
      .l_type = F_RDLCK
    };  // Keeps a launcher from starting the file afresh.
    if (fd_ >= 0) fcntl(fd_, F_OFD_SETLKW, &in_use);
    return fd_ >= 0 && fstat(fd_, &file_) == 0;
  }

  bool put(std::string_view text, off_t offset) const {
    errno = ENOSPC;  // What a short write means.
    return pwrite(fd_, text.data(), text.size(), offset) == static_cast<ssize_t>(text.size());
  }

  /// Where a new chunk starts, or 0 if the file may not grow.
  off_t grow() const {
    rlimit file_limit{};  // Writing past it would raise SIGXFSZ in the program.
    getrlimit(RLIMIT_FSIZE, &file_limit);
    const rlim_t limit =
        std::min<rlim_t>(file_limit.rlim_cur, kLimitBytes - (chunks_.empty() ? 0 : kReserveBytes));
    flock(fd_, LOCK_EX);
    const off_t size = lseek(fd_, 0, SEEK_END);
    const bool fresh = size <= static_cast<off_t>(kEmptyTrace.size());
    const std::string head = fresh ? "[" + process_name() : "";
    const off_t from = fresh ? 0 : size - 1;
    const std::string text = head + std::string(kChunkBytes, ' ') + "]";
    errno = EFBIG;
    const bool grown = size >= 0 && from + text.size() <= limit && put(text, from);
    const ErrnoKeeper keeper;
    flock(fd_, LOCK_UN);
    return grown ? from + static_cast<off_t>(head.size()) : 0;
  }

  bool next_chunk() {
    at_ = full_ ? 0 : grow();
    if (at_ == 0) {
      if (chunks_.empty()) return false;
      if (!std::exchange(full_, true))
        log("the trace {:?} is full; its oldest events make way", path_);
      at_ = chunks_.front();
      chunks_.pop_front();
      if (!put(std::string(kChunkBytes, ' '), at_)) return false;
    }
    chunks_.push_back(at_);
    chunk_end_ = at_ + kChunkBytes;
    const std::string name = ",\n" + process_name();
    return put(name, std::exchange(at_, at_ + static_cast<off_t>(name.size())));
  }

  static std::string process_name() {
    const std::string_view name = program_invocation_short_name;
    return fmt::format(R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})",
                       getpid(), json_string(name.substr(0, kMaxNameBytes)));
  }

  std::mutex mutex_;
  const std::string path_;
  int fd_ = -1;
  struct stat file_ {};
  std::deque<off_t> chunks_;  ///< Oldest first.
  off_t at_ = 0;
  off_t chunk_end_ = 0;
  bool full_ = false;
  bool failed_ = false;
};

Writer* writer = nullptr;

void write_event(std::string_view fields, std::string_view arguments) {
  const int64_t ns = std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
  writer->write(fmt::format(",\n{{{},\"ts\":{}.{:03},\"pid\":{},\"tid\":{},\"args\":{{{}}}}}",
                            fields, ns / 1000, ns % 1000, getpid(), thread_id(), arguments));
}

void write_span(char phase, std::string_view name, uint64_t id, std::string_view arguments) {
  if (!enabled()) return;
  write_event(fmt::format(R"("ph":"{}","cat":"request","name":"{}","id2":{{"local":"{:#x}"}})",
                          phase, name, id),
              arguments);
}

}  // namespace

void start(const std::string& path) {
  if (path.empty()) return;
  writer = new Writer(path);
  on_fork(ForkRank::kTrace, {[] { writer->before_fork(); }, [] { writer->after_fork(false); },
                             [] { writer->after_fork(true); }});
}

bool enabled() { return writer != nullptr; }

void instant(std::string_view category, std::string_view name, std::string_view arguments) {
  if (!enabled()) return;
  write_event(fmt::format(R"("ph":"i","s":"p","cat":"{}","name":{})", category,
                          json_string(name.substr(0, kMaxNameBytes))),
              arguments);
}

void begin(std::string_view name, uint64_t id, std::string_view arguments) {
  write_span('b', name, id, arguments);
}
void end(std::string_view name, uint64_t id, std::string_view arguments) {
  write_span('e', name, id, arguments);
}

}  // namespace tailrace::trace
