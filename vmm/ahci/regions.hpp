// A private copy of a command's table of data regions (AHCI 1.3.1, section 4.2.3.3).
#pragma once

#include "lib/ahci.hpp"
#include "vmm/memory/buffer_list.hpp"

namespace cairn::vmm::ahci {

using namespace cairn::ahci;

/// A table may have 65,535 regions, so it is copied a batch at a time, and each region once.
class Regions : public BufferList<256> {
public:
    void open(GuestPhysical table, u16 count) {
        next_ = table;
        unread_ = count;
        held_ = 0;
    }

    /// Forgets what lies before the cursor, and copies regions until there are `wanted` bytes from
    /// it on, or as many as fit. Returns how many there are, or 0 if the table ends too soon or is
    /// not all in RAM.
    u32 load(const GuestMemory& memory, BufferCursor& cursor, u32 wanted) {
        u32 count = 0, size = 0;
        while (cursor.index < held_) {
            Buffer piece = piece_at(cursor, wanted);
            pass(cursor, piece);
            buffers[count++] = piece;
            size += piece.size;
        }
        for (; size < wanted && count < std::size(buffers) && unread_ != 0; --unread_) {
            auto region = memory.read<DataRegion>(next_);
            if (!region)
                return 0;
            Buffer buffer{{region->address}, std::min(region->size(), wanted - size)};
            if (!memory.contains(buffer.address, buffer.size))
                return 0;
            buffers[count++] = buffer;
            size += buffer.size;
            next_ = next_ + sizeof(DataRegion);
        }
        cursor = {};
        held_ = u16(count);
        return size < wanted && unread_ == 0 ? 0 : size;
    }

private:
    GuestPhysical next_;
    u16 unread_, held_;
};

}  // namespace cairn::vmm::ahci
