#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tailrace::test {

/// A private directory of the user that child processes run as, removed with its contents.
/// It serves as a fabric too.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + '/' + std::string(name); }

 private:
  std::string path_;
};

/// The whole file; empty if it is missing.
std::string read_file(const std::string& path);
void write_file(const std::string& path, std::string_view text);
std::vector<std::string> lines_of(const std::string& text);

/// "NAME:N", for the line of a C source that has the comment `line: MARK`.
std::string marked_line(const std::string& path, const std::string& mark);

}  // namespace tailrace::test
