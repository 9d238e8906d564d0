#include "cm/device/settings.h"

#include "fabric/directory.h"
#include "nic/verbs/nic.h"

namespace tailrace::cm {

Explained<Settings> settings_from(const Options& options) {
  nic::Nic& nic = nic::nics().front();
  nic.meet_connection_manager();
  const Port port{.node_guid = htobe64(nic.identity.guid),
                  .gid = nic.identity.gids.front().gid,
                  .lid = nic.identity.lid,
                  .pkey = nic::kPkey,
                  .mtu = IBV_MTU_4096,
                  .iwarp = nic.is_iwarp()};
  return fabric::open_directory(options.fabric).map([&](const fabric::Directory& directory) {
    return Settings{.fabric = directory.path, .port = port};
  });
}

}  // namespace tailrace::cm
