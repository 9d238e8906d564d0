#pragma once

#include <span>

#include "check/kinds.h"
#include "check/symbols.h"

namespace tailrace::check {

/// Lines of KIND:PATTERN, as docs/check.md describes them.
class Suppressions {
 public:
  /// An empty path gives none.
  static Explained<Suppressions> load(const std::string& path);
  static Explained<Suppressions> parse(std::string_view text);

  std::string text() const;
  bool hide(Kind kind, std::span<const Frame> frames) const;

 private:
  struct Entry {
    std::string kind;
    std::string pattern;
  };
  std::vector<Entry> entries_;
};

}  // namespace tailrace::check
