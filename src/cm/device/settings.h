#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <string>

#include "base/clock.h"
#include "base/options.h"

namespace tailrace::cm {

/// The one port of a fabric.
struct Port {
  __be64 node_guid;
  ibv_gid gid;
  uint16_t lid;
  uint16_t pkey;
  ibv_mtu mtu;
  bool iwarp;
};

struct Settings {
  std::string fabric;  ///< An existing directory, by its absolute path.
  Port port;
  /// How long a step of the handshake waits for the peer: about what Linux's retries add up to.
  Duration reply_timeout = std::chrono::seconds(60);
  /// How long a request waits for its port to get a listener. Resolving takes no time here, so a
  /// client would otherwise win races with its server that it loses on a real fabric.
  Duration listener_timeout = std::chrono::milliseconds(250);
  Duration timewait = std::chrono::milliseconds(500);
};

/// The fabric and the port of the software NIC that `options` asks for.
Explained<Settings> settings_from(const Options& options);

}  // namespace tailrace::cm
