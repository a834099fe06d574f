// Template-heavy C++ for `make benchmark`.
#include <nlohmann/json.hpp>

std::string round_trip(const std::string &text) {
  auto packed = nlohmann::json::to_cbor(nlohmann::json::parse(text));
  return nlohmann::json::from_cbor(packed).dump(2);
}
