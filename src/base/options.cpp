#include "base/options.h"

#include <fmt/format.h>

#include <charconv>
#include <cstdlib>
#include <string_view>

namespace tailrace {
namespace {

constexpr double kMaxGraceMs = 3'600'000;

std::string_view text_of(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

std::optional<bool> parse_switch(std::string_view text) {
  if (text == "1" || text == "true" || text == "yes" || text == "on") return true;
  if (text.empty() || text == "0" || text == "false" || text == "no" || text == "off") return false;
  return std::nullopt;
}

std::optional<Duration> parse_grace(std::string_view text) {
  if (text == "never") return kNever;
  const auto ms = parse_number<double>(text);
  if (!ms || !(*ms >= 0 && *ms <= kMaxGraceMs)) return std::nullopt;
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double, std::milli>(*ms));
}

tl::unexpected<std::string> refuse(const char* flag, const char* name, const char* expected) {
  return tl::unexpected(
      fmt::format("{} ({}) takes {}, not {:?}", flag, name, expected, text_of(name)));
}

}  // namespace

Explained<Options> options_from_environment() {
  using namespace variable;
  Options options{.nic = std::string(text_of(kNic)),
                  .fabric = std::string(text_of(kFabric)),
                  .address = std::string(text_of(kAddress)),
                  .link = std::string(text_of(kLink)),
                  .capture = std::string(text_of(kCapture)),
                  .fault = std::string(text_of(kFault)),
                  .report = std::string(text_of(kReport)),
                  .trace = std::string(text_of(kTrace)),
                  .suppress = std::string(text_of(kSuppress)),
                  .journal = std::string(text_of(kJournal)),
                  .in_sweep = !text_of(kJournal).empty() && !text_of(kJob).empty()};

  const auto no_guard = parse_switch(text_of(kNoGuard));
  if (!no_guard) return refuse("--no-guard", kNoGuard, "1 or 0");
  options.guard = !*no_guard;

  const auto check = parse_switch(text_of(kCheck));
  if (!check) return refuse("--check", kCheck, "1 or 0");
  options.check = *check;

  const auto memlock = parse_switch(text_of(kMemlock));
  if (!memlock) return refuse("--memlock", kMemlock, "1 or 0");
  options.memlock = *memlock;

  const auto wire = parse_switch(text_of(kWire));
  if (!wire) return refuse("--wire", kWire, "1 or 0");
  options.wire = *wire;
  if (options.wire && options.address.empty())
    return tl::unexpected(fmt::format("--wire ({}) needs --address", kWire));
  if (options.capture == "-")
    return tl::unexpected(
        fmt::format("--capture ({}) takes a file, not the standard output", kCapture));
  if (!options.wire && !options.capture.empty())
    return tl::unexpected(fmt::format("--capture ({}) needs --wire", kCapture));

  if (!options.address.empty() || !options.link.empty()) {
    if (options.nic == "host")
      return refuse("with --address or --link, --nic", kNic, "an imitation");
    if (options.nic.empty() || options.nic == "auto") options.nic = "ideal";
  }

  options.grace = parse_grace(text_of(kGrace));
  if (!options.grace && !text_of(kGrace).empty()) {
    return refuse("--grace", kGrace, "0 to 3600000 milliseconds, or never");
  }

  options.seed = parse_number<uint64_t>(text_of(kSeed));
  if (!options.seed && !text_of(kSeed).empty()) {
    return refuse("--seed", kSeed, "a whole number below 2^64");
  }
  return options;
}

}  // namespace tailrace
