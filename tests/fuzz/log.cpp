// The input is a log, which goes the whole way to the text and the page of `gpucap report`.
#include <sstream>

#include "report/log_reader.h"
#include "report/render.h"
#include "require.h"

using namespace gpucap;
using namespace gpucap::cli;

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  std::istringstream input(std::string(data, size));
  Digester digester;
  const LogTally tally = read_log(input, [&](Event event, size_t weight) {
    // What was read can be written as one line.
    const std::string json = render_json(event);
    REQUIRE(json.find('\n') == json.size() - 1);
    digester.add(std::move(event), weight);
  });
  const Digest digest = digester.finish();
  REQUIRE(digest.events == tally.events);

  // The log's text stays text. The seeds are full of these two.
  REQUIRE(render_digest_text(digest, Terminal{}).find('\x1b') == std::string::npos);
  REQUIRE(render_page(digest, {"log"}, tally.refusals).find("<blink") == std::string::npos);
  return 0;
}
