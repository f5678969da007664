#include "support/json.h"

namespace rvk {
namespace {

// Holds the text to the limits before it is parsed, and spells the numbers that JSON lacks.
std::string Prepared(std::string_view text) {
  constexpr std::pair<std::string_view, const char*> kSpecial[] = {
      {"NaN", R"(["nan"])"}, {"Infinity", R"(["inf"])"}, {"-Infinity", R"(["-inf"])"}};
  std::string prepared;
  size_t depth = 0, values = 0, copied = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    switch (text[at]) {
      case '"':
        while (++at < text.size() && text[at] != '"') at += text[at] == '\\';
        break;
      case '[':
      case '{':
        Need(++depth <= kDeepestJson, "it is nested more than ", kDeepestJson, " deep");
        [[fallthrough]];
      case ',':
        Need(++values <= kMostJsonValues, "it has more than ", kMostJsonValues, " values");
        break;
      case ']':
      case '}':
        depth -= depth > 0;
        break;
      case 'N':
      case 'I':
      case '-':
        for (auto [word, spelling] : kSpecial) {
          if (text.substr(at, word.size()) != word) continue;
          prepared.append(text.substr(copied, at - copied)).append(spelling);
          copied = at + word.size();
          at = copied - 1;
          ++values;
        }
    }
  }
  return prepared.append(text.substr(copied));
}

// The library's destructor allocates unless containers are empty, and would abort where memory has run out.
void Empty(Json& json) {
  if (!json.is_structured()) return;
  for (Json& item : json) Empty(item);
  json.clear();
}

}  // namespace

Document::Document(std::string_view text) {
  std::istringstream stream(Prepared(text));
  try {
    // Unlike `parse`, this leaves what it has built in our hands when it fails.
    stream >> root;
    Need((stream >> std::ws).eof(), "text follows its JSON");
  } catch (const Json::exception&) {
    Empty(root);
    throw Malformed("it is not JSON");
  } catch (...) {
    Empty(root);
    throw;
  }
}

Document::~Document() { Empty(root); }

Record::Record(const Json& json, std::string kind) : json_(json), kind_(std::move(kind)) {
  Need(json.is_object(), kind_, " is no JSON object");
}

void Record::Expect(bool holds, const char* key) const {
  Need(holds, "the ", key, " of ", kind_, " has a wrong type");
}

bool Record::Has(const char* key) const {
  const auto found = json_.find(key);
  return found != json_.end() && !found->is_null();
}

const Json& Record::Any(const char* key) const {
  const auto found = json_.find(key);
  Need(found != json_.end(), "the ", key, " of ", kind_, " is missing");
  return *found;
}

bool Record::Bool(const char* key) const {
  Expect(Any(key).is_boolean(), key);
  return Any(key).get<bool>();
}

int64_t Record::AsInteger(const Json& json, const char* key) const {
  Expect(json.is_number_unsigned() ? json.get<uint64_t>() <= INT64_MAX : json.is_number_integer(), key);
  return json.get<int64_t>();
}

int64_t Record::Integer(const char* key) const { return AsInteger(Any(key), key); }

std::optional<int64_t> Record::OptionalInteger(const char* key) const {
  return Has(key) ? std::optional(Integer(key)) : std::nullopt;
}

const std::string& Record::String(const char* key) const {
  const Json& json = Any(key);
  Expect(json.is_string(), key);
  return json.get_ref<const std::string&>();
}

rvk_dtype Record::Dtype(const char* key) const {
  const rvk_dtype dtype = DtypeNamed(String(key));
  Need(dtype, "'", String(key), "' is no type of a tensor");
  return dtype;
}

const Json::array_t& Record::List(const char* key) const {
  const Json& json = Any(key);
  Expect(json.is_array(), key);
  return json.get_ref<const Json::array_t&>();
}

std::vector<int64_t> Record::Integers(const char* key) const {
  std::vector<int64_t> integers;
  for (const Json& item : List(key)) integers.push_back(AsInteger(item, key));
  return integers;
}

std::array<int64_t, 3> Record::ThreeIntegers(const char* key) const {
  const std::vector<int64_t> integers = Integers(key);
  Expect(integers.size() == 3, key);
  return {integers[0], integers[1], integers[2]};
}

std::vector<std::string> Record::Strings(const char* key) const {
  std::vector<std::string> strings;
  for (const Json& item : List(key)) {
    Expect(item.is_string(), key);
    strings.push_back(item.get<std::string>());
  }
  return strings;
}

std::string Excerpt(const Json& json) { return json.dump(-1, ' ', true).substr(0, 60); }

}  // namespace rvk
