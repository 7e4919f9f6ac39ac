// A hostile guest with two assigned functions, whose configuration spaces are damaged.
#include "test/fuzz/fuzz.hpp"
#include "test/host/assigned/rig.hpp"

namespace cairn::fuzz {
namespace {

using namespace vmm::test;

class Script : Choices {
public:
    explicit Script(Bytes input) : Choices(input), rig_({device(), device()}) {}

    void play() {
        while (!is_over()) {
            step(unsigned(below(2)));
            check_mappings();
        }
        for (unsigned function : {0, 1}) {
            require(rig_.capabilities(function).size() <= 48, "the list of capabilities ends");
            rig_.set(4, 0, 2, function);
        }
        require(rig_.mappings.ranges.empty(), "nothing stays mapped once the BARs are off");
        require(rig_.logged.empty(), "no mapping fails");
    }

private:
    RealFunction device() {
        RealFunction real = RealFunction::nic();
        for (u64 count = below(16); count != 0; --count)
            real.space[below(256)] = u8(any());
        for (u64 count = below(3); count != 0; --count)
            real.bar_sizes[below(6)] = 16 << below(12);
        real.offset_in_page = 2048 * below(2);
        real.message_count = u8(1 + below(28));
        return real;
    }

    void step(unsigned function) {
        unsigned size = 1 << below(3), offset = unsigned(align_down(below(256), size));
        unsigned bar = unsigned(below(6)), width = 1 << below(4);
        u64 address =
            rig_.bar(bar, function) + (below(2) ? RealFunction::table - 8 : 0) + below(256);
        switch (below(6)) {
        case 0: rig_.set(offset, u32(any()), size, function); break;
        case 1: rig_.get(offset, size, function); break;
        case 2: rig_.set(0x10 + 4 * bar, u32(3 * GiB + below(128) * page_size), 4, function); break;
        case 3: rig_.write(address, bits(any(), 8 * width - 1, 0), width); break;
        case 4: rig_.read(address, width); break;
        default: rig_.signal(any());
        }
    }

    /// The last bounds the kernel memory that the mappings take.
    void check_mappings() const {
        for (auto [address, mapping] : rig_.mappings.ranges) {
            require(address >= 3 * GiB && fits(address, mapping.memory.size, 0xf000'0000),
                    "a mapping lies in the window");
            require(is_granted(mapping.memory), "a mapping is part of a BAR");
        }
        require(rig_.mappings.ranges.size() <= rig_.registers.size() + 2,
                "a BAR is mapped once, in two parts if it has the table");
    }

    bool is_granted(Region memory) const {
        for (const GuestFunction& function : rig_.start->functions) {
            for (Region bar : function.bars) {
                if (fits(memory.address - bar.address, memory.size, align_up(bar.size, page_size)))
                    return true;
            }
        }
        return false;
    }

    Rig rig_;
};

const Target target("assigned", play<Script>, noise<300, 1024>);

}  // namespace
}  // namespace cairn::fuzz
