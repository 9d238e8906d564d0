#include "base/report.h"

#include <fcntl.h>

#include <cstring>

#define JSON_NO_IO  // Keeps iostreams out of the preloaded library.
#include <nlohmann/json.hpp>

#include "base/descriptor.h"
#include "base/log.h"

namespace tailrace {

void append_report(const std::string& path, std::string_view type,
                   std::initializer_list<ReportField> fields) {
  if (path.empty()) return;
  const ErrnoKeeper keeper;
  using Json = nlohmann::ordered_json;
  Json record{{"type", type}, {"pid", getpid()}, {"program", program_invocation_short_name}};
  for (const ReportField& field : fields) {
    std::visit([&](auto value) { record[field.name] = value; }, field.value);
  }
  const std::string line = record.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';

  // Opened for each record, because programs close descriptors that they do not know.
  const Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  if (!file || write(file.get(), line.data(), line.size()) < 0) {
    log("cannot write the report {:?}: {}", path, strerror(errno));
  }
}

std::string json_string(std::string_view text) {
  using Json = nlohmann::ordered_json;
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tailrace
