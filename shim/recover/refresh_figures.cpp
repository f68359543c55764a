// The cap may have refused a request on figures that are out of date.
#include "recover/remedy.h"

namespace gpucap {

extern constexpr Remedy kRefreshFigures{
    .applies =
        [](const Failure& failure) {
          return failure.operation != Operation::handle && failure.cause == Cause::cap;
        },
    .apply =
        [](const Turn& turn) {
          if (turn.failure.operation == Operation::overhead ||
              turn.failure.operation == Operation::trim) {
            turn.parts.accounts.refresh_quietly(turn.device);
          } else {
            turn.parts.accounts.fresh_usage(turn.device);
          }
          return Answer::retry;
        },
};

}  // namespace gpucap
