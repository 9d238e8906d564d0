#include "support/files.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/process.h"

namespace tailrace::test {

TempDir::TempDir() : path_("/tmp/tailrace-test.XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr ||
      (geteuid() == 0 && chown(path_.c_str(), kNobody, kNobody) != 0)) {
    throw std::system_error(errno, std::generic_category(), path_);
  }
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string read_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

void write_file(const std::string& path, std::string_view text) { std::ofstream(path) << text; }

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

std::string marked_line(const std::string& path, const std::string& mark) {
  const std::string source = read_file(path);
  const size_t place = source.find("/* line: " + mark + " */");
  return path.substr(path.rfind('/') + 1) + ':' +
         std::to_string(lines_of(source.substr(0, place + 1)).size());
}

}  // namespace tailrace::test
