#include "base/report.h"

#include <unistd.h>

#include <cstring>

#define JSON_NO_IO  // Keeps iostreams out of the preloaded library.
#include <nlohmann/json.hpp>

#include "base/append.h"
#include "base/errno_keeper.h"
#include "base/log.h"

namespace tailrace {
void append_report(const std::string& path, std::string_view type,
                   std::span<const ReportField> fields) {
  if (path.empty()) return;
  const ErrnoKeeper keeper;
  using Json = nlohmann::ordered_json;
  Json record{{"type", type}, {"pid", getpid()}, {"program", program_invocation_short_name}};
  for (const ReportField& field : fields) {
    std::visit([&](auto value) { record[field.name] = value; }, field.value);
  }
  const std::string line = record.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';

  if (const int error = append_whole(path, line)) {
    log("a record is lost: cannot write the report {:?}: {}", path, strerror(error));
  }
}

std::string json_string(std::string_view text) {
  using Json = nlohmann::ordered_json;
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tailrace
