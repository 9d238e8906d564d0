#include "lab/device_files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <string_view>

#include "fabric/directory.h"
#include "lab/late_hooks.h"
#include "nic/verbs/nic.h"

namespace tailrace::lab {
namespace {

const Options* process_options;
Verbs nic_verbs;

/// /dev/null stands in: it too is a character device that anyone may read and write.
const char* redirected(const char* path) {
  constexpr std::string_view kDirectory = "/dev/infiniband/";
  const std::string_view asked = path;
  const bool ours = asked.starts_with(kDirectory) &&
                    asked.substr(kDirectory.size()) == nic::nics().front().dev_name;
  return ours ? "/dev/null" : path;
}

int hooked_stat(const char* path, struct stat* status) { return stat(redirected(path), status); }
int hooked_xstat(int /*version*/, const char* path, struct stat* status) {
  return hooked_stat(path, status);
}
int hooked_access(const char* path, int mode) { return access(redirected(path), mode); }

ibv_device** get_device_list(int* count) {
  // UCX looks at the node of each device that it has just listed.
  static constinit LateHooks ucx("libuct_ib");
  ucx.install(
      {hook("stat", hooked_stat), hook("__xstat", hooked_xstat), hook("access", hooked_access)});
  return nic_verbs.get_device_list(count);
}

/// Open MPI's openib transport goes no further unless class/infiniband exists.
const std::string* make_sysfs() {
  const ErrnoKeeper keeper;
  const auto directory = fabric::open_directory(process_options->fabric);
  if (!directory) return new std::string("/sys");  // Opening the device reports the cause.
  std::string path = directory->path;
  for (const char* name :
       {"sys", "class", "infiniband", static_cast<const char*>(nic::nics().front().name)}) {
    mkdir(path.append("/").append(name).c_str(), 0700);
  }
  return new std::string(directory->path + "/sys");
}

const char* get_sysfs_path() {
  static const std::string* const path = make_sysfs();
  return path->c_str();
}

}  // namespace

Verbs with_device_files(const Verbs& nic, const Options& options) {
  process_options = &options;
  nic_verbs = nic;
  Verbs verbs = nic;
  verbs.get_device_list = get_device_list;
  verbs.get_sysfs_path = get_sysfs_path;
  return verbs;
}

}  // namespace tailrace::lab
