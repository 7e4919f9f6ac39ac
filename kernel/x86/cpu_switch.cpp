// What a CPU keeps for the EC and PD that ran last, and when it lets go of that.
#include "kernel/memory/kernel_space.hpp"
#include "kernel/objects/execution_context.hpp"
#include "kernel/x86/fpu.hpp"
#include "kernel/x86/speculation.hpp"

namespace cairn::kernel {

// The load replaces all that the last EC has left, so that needs no wipe.
void Cpu::make_resident(ExecutionContext& context) {
    fpu::unlock();
    if (resident_)
        resident_->save_resident_state();
    context.load_resident_state();
    lock_fpu();
    resident_ = &context;
    must_clean_ = true;
}

void Cpu::evict(ExecutionContext& context) {
    if (!is_resident(context))
        return;
    fpu::unlock();
    context.save_resident_state();
    fpu::wipe();
    lock_fpu();
    resident_ = nullptr;
}

void Cpu::unlock_fpu() {
    fpu::unlock();
    fpu_unlocked_ = true;
}

void Cpu::lock_fpu() {
    fpu::lock();
    fpu_unlocked_ = false;
}

void Cpu::lock_fpu_unless_owned() {
    if (current != resident_)
        lock_fpu();
}

void Cpu::clean() {
    if (resident_)
        evict(*resident_);
    speculation::flush();
    must_clean_ = speculation::needs_flush();
}

void Cpu::forget(ExecutionContext& context) {
    evict(context);
    if (current == &context)
        current = nullptr;
    if (breakpoint_owner == &context)
        breakpoint_owner = nullptr;
    if (port_owner_ == &context.domain())
        port_owner_ = nullptr;
    if (domain == &context.domain()) {
        domain = nullptr;
        write_cr<3>(kernel_space::table().root().value);
    }
}

bool Cpu::allow_ports() {
    if (task.bitmap_offset == TaskState::bitmap_on || !domain->ports().has_bitmap())
        return false;
    if (std::exchange(port_owner_, domain) != domain)
        domain->ports().copy_bitmap(task.port_bitmap);
    task.bitmap_offset = TaskState::bitmap_on;
    descriptors::load_task(number, task);
    return true;
}

}  // namespace cairn::kernel
