// A network interface of Linux's, and its settings.
#pragma once

#include "guest/agent/system.hpp"
#include <cairn/net.hpp>
#include <linux/if_link.h>
#include <net/if.h>

namespace cairn::agent {

class Interface {
public:
    struct State {
        int index;
        Mac mac;
        bool has_link;
        rtnl_link_stats counts;
    };

    /// Takes the first Ethernet interface, if there is one yet.
    Outcome<bool> find();

    /// Turns it on with the largest MTU that it takes, and returns that.
    Outcome<u32> bring_up();

    /// Fails if the interface has gone.
    Outcome<State> state() const;

    /// In Mb/s, or 0 if the driver does not tell.
    u32 speed() const;

    /// Turns off the merging of received TCP segments.
    void stop_merging() const;

    const std::string& name() const { return name_; }

private:
    int request(unsigned long number, ifreq&& argument) const;
    bool ethtool(void* command) const;

    File socket_;
    std::string name_;
};

}  // namespace cairn::agent
