#pragma once

#include <string>

namespace tailrace::test {

/// A TCP port that was free a moment ago.
int free_port();

/// Waits until a TCP socket listens on `port`, without connecting to it.
bool wait_until_listening(int port);

/// A loopback address that no other running test program has, for --wire, whose port is fixed.
std::string own_loopback(int host);

}  // namespace tailrace::test
