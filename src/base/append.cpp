#include "base/append.h"

#include <fcntl.h>
#include <sys/file.h>

#include "base/descriptor.h"
#include "base/signals.h"
#include "base/thread.h"

namespace tailrace {

int append_whole(const std::string& path, std::string_view record, std::string_view heading) {
  const ErrnoKeeper keeper;
  const NoCancel no_cancel;
  const HarmlessWrites harmless;
  // Opened for each record, because programs close descriptors that they do not know. A pipe that
  // nobody reads must not hold them up.
  const Descriptor file(
      open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
  if (!file) return errno;
  while (flock(file.get(), LOCK_EX) != 0 && errno == EINTR) continue;
  const off_t start = lseek(file.get(), 0, SEEK_END);
  const auto put = [&](std::string_view rest) {
    for (ssize_t written = 0; !rest.empty(); rest.remove_prefix(written)) {
      if ((written = write(file.get(), rest.data(), rest.size())) <= 0) return false;
    }
    return true;
  };
  const int error = (start != 0 || put(heading)) && put(record) ? 0 : errno;
  if (error != 0 && start >= 0) std::ignore = ftruncate(file.get(), start);
  flock(file.get(), LOCK_UN);  // A child that was forked meanwhile has the descriptor too.
  return error;
}

}  // namespace tailrace
