#include "vmm/trust/device.hpp"

#include "vmm/host.hpp"
#include "vmm/platform.hpp"

namespace cairn::vmm::trust {
namespace {

constexpr u32 other_system_peripheral = 0x08'80'00;
constexpr unsigned register_bar = 0, msix_bar = 1;
constexpr u32 register_bar_size = 32;

static_assert(platform::trust_verdicts + verdicts_size <= platform::trust_channel &&
              platform::trust_channel + socket_channel_size(CAIRN_MAX_SOCKETS) <=
                  platform::io_apic);

// The storage holds the device, then the pool of frames, and then the blocks.
static_assert(sizeof(Device) <= GuestTrust::fixed_size &&
              sizeof(Protection::Block) == GuestTrust::block_size);

std::span<u32> pool_in(const GuestTrust& grant) {
    return {reinterpret_cast<u32*>(grant.storage.address + GuestTrust::fixed_size),
            GuestTrust::max_frames(grant.pages)};
}

Protection::Block* blocks_in(const GuestTrust& grant) {
    return reinterpret_cast<Protection::Block*>(std::to_address(pool_in(grant).end()));
}

}  // namespace

Device::Device(GuestMemory& memory, const GuestStart& start)
    : Function({CAIRN_PCI_VENDOR, CAIRN_PCI_DEVICE, other_system_peripheral, CAIRN_VERSION}),
      memory_(memory), grant_(start.trust), batching_(start.tsc_hz),
      protection_(memory, start.ram.address, blocks_in(grant_)),
      files_(memory, protection_, pool_in(grant_), GuestTrust::max_runs(grant_.pages)),
      judge_(grant_, files_, start.tsc_hz) {
    add_bar(register_bar, pci::Space::ports, register_bar_size);
    add_msix(msix_bar, 1);
    memory.set_guard(judge_);
    host::signal_net(0);
}

Result<void> Device::map_memory() const {
    TRY(protection_.map_ram());
    TRY(host::map({grant_.channel.address, socket_channel_size(grant_.sockets)},
                  platform::trust_channel, Rights::read | Rights::write));
    return host::map({grant_.verdicts.address, verdicts_size}, platform::trust_verdicts,
                     Rights::read);
}

u64 Device::read_register(unsigned, u64 offset, unsigned size) {
    if (size != sizeof(u32))
        return 0;
    switch (offset) {
    case CAIRN_REGISTER_MAGIC: return CAIRN_MAGIC;
    case CAIRN_REGISTER_VERSION: return CAIRN_VERSION;
    case CAIRN_REGISTER_SOCKETS: return grant_.sockets;
    case CAIRN_REGISTER_CHANNEL: return platform::trust_channel.page();
    case CAIRN_REGISTER_VERDICTS: return platform::trust_verdicts.page();
    default: return 0;
    }
}

void Device::write_register(unsigned, u64 offset, unsigned size, u64 value) {
    if (size != sizeof(u32))
        return;
    switch (offset) {
    case CAIRN_REGISTER_SIGNAL:
        return value % bit(CAIRN_BACKLOG_SHIFT) == CAIRN_SOON
                   ? signal_soon(u32(value >> CAIRN_BACKLOG_SHIFT))
                   : signal_now();
    case CAIRN_REGISTER_COMMAND: return run_command({value * page_size});
    case CAIRN_REGISTER_RESET: judge_.reset(); return signal_now();
    default: return;
    }
}

[[gnu::noinline]] void Device::run_command(GuestPhysical address) {
    auto command = memory_.read<cairn_command>(address);
    if (!command)
        return judge_.complain("the trust command at {:#x} is not in RAM", address.value);
    judge_.run(*command);
    (void)(memory_.write(address + offsetof(cairn_command, process), command->process) &&
           memory_.write(address + offsetof(cairn_command, status), command->status));
}

// The guest signals only a netsvc that sleeps, and only once. So while that signal is held back, it
// goes on without exits, and only its ring tells how fast it sends.

void Device::signal_soon(u32 backlog) {
    is_holding_ = true;
    batching_.note_backlog(backlog);
    if (batching_.is_on())
        return;
    stride_ = std::max(take_progress(), 1U);
    if (batching_.note_notification(host::now()))
        host::wake(0);
    pass_on();
}

/// The guest is about to wait, so whatever it has sent was no stream.
void Device::signal_now() {
    is_holding_ = true;
    batching_.stop();
    pass_on();
}

void Device::note_halt() {
    batching_.note_halt(batching_.is_on() ? take_notifications() : 0);
    pass_on();
}

void Device::advance(u64 now) {
    if (now < deadline())
        return;
    u32 notifications = take_notifications();
    pass_on();

    // Netsvc may have run in the guest's place, and that must not count against the guest's pace.
    batching_.note_poll(host::now(), notifications);
}

void Device::pass_on() {
    if (std::exchange(is_holding_, false))
        host::signal_net(0);
}

u32 Device::take_notifications() {
    return u32((u64{take_progress()} + stride_ - 1) / stride_);
}

u32 Device::take_progress() {
    u32 index = reinterpret_cast<cairn_channel*>(grant_.channel.address)->requests.produced.index;
    return index - std::exchange(position_, index);
}

}  // namespace cairn::vmm::trust
