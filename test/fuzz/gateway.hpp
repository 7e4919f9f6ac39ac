// What the targets for netsvc's gateway share.
#pragma once

#include "test/fuzz/fuzz.hpp"
#include "test/host/gateway/rig.hpp"

namespace cairn::fuzz {

using namespace test;

class GatewayScript : protected Choices, protected Rig {
public:
    using Choices::Choices;

protected:
    /// What happens to netsvc besides frames.
    void disturb() {
        switch (below(8)) {
        case 0: boot(is_up); break;
        case 1: set_link(is_up = !is_up); break;
        case 2: answers_arp = !answers_arp; break;
        case 3: leap(one_of({9, 59, 299, 7500})); break;
        default: wait(below(4)); break;
        }
    }

    /// As if netsvc had not run for so long.
    void leap(u64 seconds) {
        now += seconds * second;
        wait(1);
    }

    bool is_up = true;
};

}  // namespace cairn::fuzz
