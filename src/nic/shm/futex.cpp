#include <sys/syscall.h>
#include <unistd.h>

#include "base/errno_keeper.h"
#include "nic/shm/layout.h"

namespace tailrace::nic::shm {

void SharedMemory::wake(std::atomic<uint32_t>& word) {
  const ErrnoKeeper keeper;
  syscall(SYS_futex, &word, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

void SharedMemory::wait(std::atomic<uint32_t>& word, uint32_t value, Duration timeout) {
  const timespec span = to_timespec(timeout);
  syscall(SYS_futex, &word, FUTEX_WAIT, value, &span, nullptr, 0);
}

}  // namespace tailrace::nic::shm
