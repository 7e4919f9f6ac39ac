// The machine's memory: the modules in it, what is free, and root's view of both.
#pragma once

#include "root/environment.hpp"
#include "root/free_list.hpp"
#include "root/module_list.hpp"
#include <cairn/address.hpp>

namespace cairn::root {

inline constexpr Rights read_write = Rights::read | Rights::write;

/// Delegates whole pages to a PD's memory space. They derive from root's physical space, so
/// nothing depends on root's own mappings.
Result<void> map(Domain domain, u64 address, PhysicalRange pages, Rights rights);

/// Makes a firmware table readable for good. Gives no bytes if it cannot.
Bytes map_firmware(Physical address, u64 size);

/// The same for a device's registers, which are writable too. Gives null if it cannot.
u8* map_registers(PhysicalRange range);

/// Whether any of the range is RAM by the firmware's map.
bool is_ram(PhysicalRange range);

/// Only root's first thread uses this.
class Memory {
public:
    /// Maps all RAM into root, and reads the modules' lines.
    ModuleList discover();

    /// Where a module lies. Guests with equal VMM images get the same range.
    PhysicalRange module(size_t index) const { return modules_[index]; }

    static std::span<u8> view(PhysicalRange range) {
        return {reinterpret_cast<u8*>(ram_window + range.base), range.size};
    }

    /// These two are FreeList's. The first zeroes what it returns. The second is for guests' RAM,
    /// which Process zeroes in steps.
    Result<PhysicalRange> take(u64 size);
    Result<PhysicalRange> take_dirty_blocks(u64 size, u64 block_size);

    /// No PD but root's may still reach the range.
    void give_back(PhysicalRange range) { free_.add(range); }

    u64 free_bytes() const { return free_.total(); }

private:
    void map_ram();
    void set_modules_aside();
    void share_equal_images(const ModuleList& list);
    bool is_mapped(PhysicalRange range) const;

    FreeList free_;
    PhysicalRange modules_[max_modules] = {};
};

/// Root's view of what the pages start with.
template <typename T>
T& view_as(PhysicalRange pages) {
    return *reinterpret_cast<T*>(Memory::view(pages).data());
}

}  // namespace cairn::root
