#include "base/report.h"

#include <fcntl.h>

#include <cstring>

#define JSON_NO_IO  // Keeps iostreams out of the preloaded library.
#include <nlohmann/json.hpp>

#include <sys/file.h>
#include "base/descriptor.h"
#include "base/log.h"
#include "base/signals.h"
#include "base/thread.h"

namespace tailrace {
namespace {

/// Returns 0, or an errno and leaves no part of the line.
int append_whole(const std::string& path, std::string_view line) {
  const NoCancel no_cancel;
  const HarmlessWrites harmless;
  // Opened for each record, because programs close descriptors that they do not know. A pipe that
  // nobody reads must not hold them up.
  const Descriptor file(
      open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
  if (!file) return errno;
  while (flock(file.get(), LOCK_EX) != 0 && errno == EINTR) continue;
  const off_t start = lseek(file.get(), 0, SEEK_END);
  ssize_t written = 0;
  while (!line.empty() && (written = write(file.get(), line.data(), line.size())) > 0)
    line.remove_prefix(written);
  const int error = line.empty() ? 0 : errno;
  if (error != 0 && start >= 0) std::ignore = ftruncate(file.get(), start);
  flock(file.get(), LOCK_UN);  // A child that was forked meanwhile has the descriptor too.
  return error;
}

}  // namespace

void append_report(const std::string& path, std::string_view type,
                   std::initializer_list<ReportField> fields) {
  if (path.empty()) return;
  const ErrnoKeeper keeper;
  using Json = nlohmann::ordered_json;
  Json record{{"type", type}, {"pid", getpid()}, {"program", program_invocation_short_name}};
  for (const ReportField& field : fields) {
    std::visit([&](auto value) { record[field.name] = value; }, field.value);
  }
  const std::string line = record.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';

  if (const int error = append_whole(path, line)) {
    log("a record is lost: cannot write the report {:?}: {}", path, strerror(error));
  }
}

std::string json_string(std::string_view text) {
  using Json = nlohmann::ordered_json;
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tailrace
