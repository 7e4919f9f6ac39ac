#include "kernel/iommu/unit.hpp"

#include "kernel/memory/kernel_space.hpp"

namespace cairn::kernel::iommu {

// VT-d's fault records, which lie furthest out, end within 20 KiB.
Unit::Unit(const Topology::Unit& description, u64 tail_register)
    : description_(description), registers_(Registers::map(description.registers, 20 * KiB)),
      tail_register_(tail_register) {}

bool Unit::start(const Setup& setup) {
    patience_ = setup.patience;
    has_wide_destinations_ = setup.x2apic && abilities_.serves_x2apic;
    if (abilities_.usable)
        take_over(setup);
    has_started_ = !std::exchange(has_failed_, false) && abilities_.usable;
    if (!has_started_)  // Left on with nobody to drive it, it would block its devices for good.
        turn_off();
    return has_started_;
}

void Unit::give_up() {
    if (has_started_)
        panic("an IOMMU has stopped answering, so memory cannot be taken back from its devices");
    has_failed_ = true;
}

// The queue is empty between calls, so it cannot overflow.
void Unit::submit(std::initializer_list<Entry> commands) {
    if (!queue_is_on_)
        return;
    LockGuard guard(queue_lock_);
    completed_ = 0;
    for (Entry command : commands)
        queue_[tail_++ % queue_length] = command;
    queue_[tail_++ % queue_length] = completion(address_of(&completed_));
    registers_.write32(tail_register_, u32(tail_ % queue_length * sizeof(Entry)));
    await([&] { return completed_ != 0; });
}

Fault Unit::fault(u16 requester, DeviceFault::Kind kind, u64 reason, u64 address) {
    Device device = (description_.function & 0xffff'0000) | requester;
    return {{device, kind, u8(reason), std::exchange(has_dropped_faults_, false)}, address};
}

Entry* Unit::allocate(u64 count) {
    return static_cast<Entry*>(kernel_space::allocate(count * sizeof(Entry)));
}

u64 Unit::address_of(const volatile void* memory) {
    return kernel_space::pool().physical(const_cast<const void*>(memory)).value;
}

}  // namespace cairn::kernel::iommu
