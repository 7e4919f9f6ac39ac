// Drives that break the specification in ways that matter here. The IDs are those for which Linux
// does the same.
#pragma once

#include <algorithm>
#include <cairn/types.hpp>

namespace cairn::nvme {

class Quirks {
public:
    Quirks(u16 vendor_id, u16 device_id) : id_(u32{vendor_id} << 16 | device_id) {}

    /// It fails to come up if its status is read too soon after it is disabled.
    bool needs_rest() const {
        return is_among(
            {0x144d'a821, 0x144d'a822, 0x1bb1'0100, 0x1c58'0003, 0x1c58'0023, 0x1c5f'0540});
    }

    /// It may state that its queues have one entry.
    bool understates_queues() const { return is_among({0x144d'a821, 0x144d'a822}); }

    /// It offers the command, and then hangs, crawls or gets it wrong.
    bool has_bad_write_zeroes() const {
        return is_among({0x144d'a809, 0x144d'a80b, 0x144d'a822, 0x15b7'2001, 0x1987'5019,
                         0x1987'5021, 0x1c5c'1504, 0x1c5c'1d59, 0x1cc4'6302, 0x1cc4'6303,
                         0x1d97'2263, 0x2646'5016, 0x2646'5018, 0x2646'501a, 0x2646'501b,
                         0x2646'501e, 0x2646'502f, 0x8086'5845, 0x8086'f1a5});
    }

private:
    bool is_among(std::initializer_list<u32> ids) const {
        return std::ranges::count(ids, id_) != 0;
    }

    u32 id_;
};

}  // namespace cairn::nvme
