#pragma once

#include <string>
#include <string_view>

namespace tailrace {

/// Adds a record to a file that processes share, after `heading` if the file is empty. Returns 0,
/// or an errno and leaves no part of either.
int append_whole(const std::string& path, std::string_view record, std::string_view heading = {});

}  // namespace tailrace
