// The part of gpusim.h that reads and steers the books.
#include <string>

#include "core/card.h"
#include "gpusim.h"

using namespace gpusim;

namespace {

int checked(int device) {
  if (device < 0 || device >= kMaxDevices) die("no such device", std::to_string(device));
  return device;
}

template <class Action>
uint64_t on_card(const char* path, Action action) {
  settle();
  if (!path) return action(Card::mine());
  Card card(path);
  return action(card);
}

// The newest account, as a pid can be used again.
const Account* account_of(Card& card, int pid) {
  card.reap();
  const Account* found = nullptr;
  for (const Account& account : card) {
    if (account.pid == pid && !(found && found->open)) found = &account;
  }
  return found;
}

}  // namespace

uint64_t gpusim_process_bytes(int device) {
  settle();
  return Card::mine().own_account().bytes[checked(device)];
}

uint64_t gpusim_process_peak(int device) {
  return Card::mine().own_account().peak[checked(device)];
}

uint64_t gpusim_managed_bytes(int device) { return local().managed[checked(device)]; }

uint64_t gpusim_card_bytes(const char* path, int device) {
  return on_card(path, [&](Card& card) { return card.used(checked(device)); });
}

uint64_t gpusim_card_peak(const char* path, int device) {
  return on_card(path, [&](Card& card) { return card.peak(checked(device)).load(); });
}

uint64_t gpusim_pid_bytes(const char* path, int pid, int device) {
  return on_card(path, [&](Card& card) {
    const Account* account = account_of(card, pid);
    return account && account->open ? account->bytes[checked(device)].load() : 0;
  });
}

uint64_t gpusim_pid_peak(const char* path, int pid, int device) {
  return on_card(path, [&](Card& card) {
    const Account* account = account_of(card, pid);
    return account ? account->peak[checked(device)].load() : 0;
  });
}

void gpusim_reset_peaks() {
  Card& card = Card::mine();
  for (int d = 0; d < device_count(); ++d) {
    card.own_account().peak[d] = gpusim_process_bytes(d);
    card.peak(d) = card.used(d);
  }
}

void gpusim_set_neighbour(const char* path, int device, uint64_t bytes) {
  on_card(path, [&](Card& card) { return card.neighbour(checked(device)) = bytes; });
}

int gpusim_grow(int device, int64_t bytes) {
  if (bytes >= 0) return Card::mine().charge(checked(device), bytes) ? 0 : -1;
  Card::mine().refund(checked(device), -bytes);
  return 0;
}

void gpusim_poison(int device, int status) { local().poison[checked(device)] = status; }

const char* gpusim_uuid(int index) { return device(checked(index)).uuid_text; }
