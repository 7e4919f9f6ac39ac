#include "vmm/host.hpp"

#include "lib/random.hpp"
#include "vmm/objects.hpp"
#include <cairn/x86.hpp>

namespace cairn::vmm::host {

u64 now() {
    return read_tsc();
}

void read_state(State groups) {
    must(cairn::read_state(groups), "read the vCPU's state");
}

u64 wait(unsigned cpu, u64 deadline) {
    auto signals = VcpuSlot{cpu}.wakeup().down(deadline, DownFlags::drain);
    if (!signals && signals.error() != Error::timeout)
        panic("cannot wait: {}", signals.error());
    return signals ? *signals : 0;
}

void wake(unsigned cpu) {
    must(VcpuSlot{cpu}.wakeup().up(), "wake a vCPU");
}

Result<void> map(Region memory, GuestPhysical address, Rights rights) {
    return own_domain.receive({Space::memory, memory.address / page_size, memory.size / page_size},
                              Space::guest, address.page(), rights);
}

void unmap(GuestPhysical address, u64 size) {
    must(release({Space::guest, address.page(), size / page_size}), "unmap the guest's memory");
}

u32 configure(ConfigurationAccess access) {
    ThreadSlot slot = ThreadSlot::of_stack(reinterpret_cast<u64>(__builtin_frame_address(0)));
    return u32(must(Portal{{slot.functions()}}.call(std::bit_cast<u64>(access)), "call root").word);
}

void LockSemaphore::up() {
    must(lock_semaphore.up(), "pass the lock on");
}

void LockSemaphore::down() {
    must(lock_semaphore.down(never, DownFlags::drain), "wait for the lock");
}

void signal_console() {
    (void)console_wakeup.up();  // A console that is being restarted looks at the rings anyway.
}

void signal_block() {
    (void)Semaphore{{selectors::block}}.up();
}

void signal_net(unsigned nic) {
    (void)Semaphore{{selectors::clients + nic}}.up();
}

void signal_client() {
    (void)Semaphore{{selectors::clients}}.up();
}

std::optional<u64> random() {
    return random_word();
}

void end(Ending ending) {
    finish(ending);
}

}  // namespace cairn::vmm::host
