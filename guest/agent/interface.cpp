#include "guest/agent/interface.hpp"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>

namespace cairn::agent {
namespace {

/// Calls `visit(name, state)` for each, in the order in which Linux made them.
void for_each_ethernet(auto visit) {
    ifaddrs* list = nullptr;
    if (getifaddrs(&list) != 0)
        return;
    for (const ifaddrs* entry = list; entry; entry = entry->ifa_next) {
        const auto* link = reinterpret_cast<const sockaddr_ll*>(entry->ifa_addr);
        if (!link || link->sll_family != AF_PACKET || link->sll_hatype != ARPHRD_ETHER ||
            !entry->ifa_data)
            continue;
        Interface::State state{.index = link->sll_ifindex,
                               .has_link = (entry->ifa_flags & IFF_RUNNING) != 0};
        memcpy(&state.mac, link->sll_addr, sizeof(state.mac));
        memcpy(&state.counts, entry->ifa_data, sizeof(state.counts));
        visit(entry->ifa_name, state);
    }
    freeifaddrs(list);
}

}  // namespace

Outcome<bool> Interface::find() {
    for_each_ethernet([&](const char* name, const State&) {
        if (name_.empty())
            name_ = name;
        else
            log("{} is left out: only the function's first port is served", name);
    });
    socket_ = File(TRY(checked(socket(AF_INET, SOCK_DGRAM, 0), "make a socket")));
    return !name_.empty();
}

Outcome<u32> Interface::bring_up() {
    // What a NIC merges by LRO, unlike by GRO, cannot be cut into the same segments again.
    if (ethtool_value flags{ETHTOOL_GFLAGS}; ethtool(&flags)) {
        flags = {ETHTOOL_SFLAGS, flags.data & ~ETH_FLAG_LRO};
        ethtool(&flags);
    }

    // A refusal leaves the MTU as it was, so the search ends with the largest one set.
    u32 taken = 0;
    for (u32 refused = net::max_mtu + 1, mtu = net::max_mtu; mtu != taken;
         mtu = (taken + refused) / 2)
        (request(SIOCSIFMTU, {.ifr_ifru = {.ifru_mtu = int(mtu)}}) == 0 ? taken : refused) = mtu;

    constexpr short flags = IFF_UP | IFF_PROMISC | IFF_MULTICAST | IFF_NOARP;
    TRY(checked(request(SIOCSIFFLAGS, {.ifr_ifru = {.ifru_flags = flags}}), "turn on", name_));
    return taken;
}

Outcome<Interface::State> Interface::state() const {
    Outcome<State> found = Ending::failed;
    for_each_ethernet([&](const char* name, const State& state) {
        if (name == name_)
            found = state;
    });
    if (!found)
        log("{} has gone; the device needs a reset", name_);
    return found;
}

u32 Interface::speed() const {
    ethtool_cmd settings{.cmd = ETHTOOL_GSET};
    u32 speed = ethtool(&settings) ? ethtool_cmd_speed(&settings) : 0;
    return speed == u32(SPEED_UNKNOWN) ? 0 : speed;
}

void Interface::stop_merging() const {
    ethtool_value off{ETHTOOL_SGRO, 0};
    ethtool(&off);
}

int Interface::request(unsigned long number, ifreq&& argument) const {
    name_.copy(argument.ifr_name, IFNAMSIZ - 1);
    return ioctl(socket_, number, &argument);
}

bool Interface::ethtool(void* command) const {
    return request(SIOCETHTOOL, {.ifr_ifru = {.ifru_data = static_cast<char*>(command)}}) == 0;
}

}  // namespace cairn::agent
