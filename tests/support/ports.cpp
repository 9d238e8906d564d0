#include "support/ports.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <sstream>
#include <system_error>

#include <arpa/inet.h>
#include <unistd.h>
#include "support/files.h"
#include "support/process.h"

namespace tailrace::test {
namespace {

bool is_listening(int port) {
  for (const std::string& line :
       lines_of(read_file("/proc/net/tcp") + read_file("/proc/net/tcp6"))) {
    std::string slot, local, remote, state;
    std::istringstream(line) >> slot >> local >> remote >> state;
    if (state == "0A" && std::stoi(local.substr(local.find(':') + 1), nullptr, 16) == port)
      return true;
  }
  return false;
}

}  // namespace

int free_port() {
  const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0) {
    throw std::system_error(errno, std::generic_category(), "bind");
  }
  return ntohs(address.sin_port);
}

bool wait_until_listening(int port) {
  return eventually([port] { return is_listening(port); });
}

std::string own_loopback(int host) {
  static const unsigned process = getpid();
  const in_addr address{htonl(0x7f800000 | (process % 0x80000) << 4 | host)};
  return inet_ntoa(address);
}

}  // namespace tailrace::test
