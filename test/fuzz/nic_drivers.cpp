// The e1000, 82599 and virtio-net drivers on a NIC that turns to lying. They keep to their
// registers and memory, come to rest, and give netsvc only frames that fit.
#include "test/fuzz/lying_device.hpp"
#include "test/host/nics/rig.hpp"
#include <map>

namespace cairn::fuzz {
namespace {

using namespace nic_test;

class Script : Liar {
public:
    explicit Script(Bytes input) : Liar(input) {}

    void play() {
        rig_->on_read = [&](unsigned bar, u32 offset, u32& value) {
            history_[{bar, offset}].values.push_back(value);
        };
        rig_->bring_up();
        garble_traffic();

        // The model would object to a driver that believes lies, so its answers are played back.
        rig_->is_absent = true;
        for (auto& [place, history] : history_)
            history.next = history.values.size() - 1;
        rig_->on_read = [&](unsigned bar, u32 offset, u32& value) {
            auto& [values, next] = history_[{bar, offset}];
            value &= distort(values.empty() ? 0 : values[std::min(next++, values.size() - 1)]);
        };
        for (unsigned round = 0; round < 8 && (round == 0 || !is_over()); ++round) {
            if (rig_->ending || (round != 0 && one_in(2)))
                restart();
            rig_->send(pattern(60 + below(4000), round));
            rig_->signal_driver();
            rig_->run_for(one_of({millisecond, millisecond, 20 * millisecond, second}));
            for (const Rig::Received& frame : rig_->receive())
                require(frame.bytes.size() >= 14 && frame.bytes.size() <= 9018, "a frame fits");
        }
        rig_->shut_down();
        std::erase(Rig::logged, '\n');
        require(is_printable(Rig::logged), "the log stays text");
    }

private:
    struct History {
        std::vector<u32> values;
        size_t next = 0;
    };

    void garble_traffic() {
        for (u32 count = below(8); count != 0; --count)
            rig_->send(pattern(60 + below(4000), count));
        rig_->is_stalled = true;
        rig_->react();
        std::span memory = rig_->start.dma.cpu.bytes();
        Input before(memory.begin(), memory.end());
        for (u32 count = 1 + below(16); count != 0; --count)
            rig_->hear(pattern(60 + below(one_in(4) ? 9000 : 200), count));
        rig_->is_stalled = false;
        rig_->work();
        garble(memory, before);
    }

    void restart() {
        rig_->kill_driver();
        rig_->ending.reset();
        for (auto& [place, history] : history_)
            history.next = 0;
        while (is_lying())
            garble(rig_->start.configuration);
    }

    std::unique_ptr<Rig> rig_ = one_of(
        {make_82540, make_82574, make_virtio, make_polled_virtio, make_82599, make_polled_82599})();
    std::map<std::pair<unsigned, u32>, History> history_;
};

const Target target("nic-drivers", play<Script>, noise<40, 2000>);

}  // namespace
}  // namespace cairn::fuzz
