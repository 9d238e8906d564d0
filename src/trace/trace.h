#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// A timeline in Chrome's trace format, shared by a run's processes. The file is valid JSON after
// each event. At its size limit each process overwrites its own oldest events.
namespace tailrace::trace {

/// A trace with no events, which is how the launcher starts the file.
inline constexpr std::string_view kEmptyTrace = "[]";

/// Until this is called with a path, events cost one test.
void start(const std::string& path);
bool enabled();

/// `arguments` is the inside of a JSON object.
void instant(std::string_view category, std::string_view name, std::string_view arguments = "");
/// A span lasts from its `begin` to the `end` with the same name and id. Its name needs no escapes.
void begin(std::string_view name, uint64_t id, std::string_view arguments);
void end(std::string_view name, uint64_t id, std::string_view arguments);

}  // namespace tailrace::trace
