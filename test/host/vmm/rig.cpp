#include "test/host/vmm/rig.hpp"

#include "vmm/loaders/loader.hpp"
#include <stdexcept>

namespace cairn::vmm::test {
namespace {

void copy(State groups, const CpuState& from, CpuState& to) {
    auto move = [&](State group, auto... members) {
        if (has(groups, group))
            ((to.*members = from.*members), ...);
    };
    for (unsigned number = rax; number <= r15; ++number) {
        if (has(groups, number <= rbx ? State::accumulators : State::registers))
            to.gpr[number] = from.gpr[number];
    }
    for (unsigned number = es; number <= gs; ++number) {
        if (has(groups, number == cs ? State::code_segment : State::segments))
            to.segment[number] = from.segment[number];
    }
    move(State::instruction, &CpuState::rip, &CpuState::length);
    move(State::flags, &CpuState::rflags);
    move(State::events, &CpuState::event, &CpuState::error_code, &CpuState::blocking,
         &CpuState::requests);
    move(State::deadline, &CpuState::deadline);
    move(State::paging, &CpuState::cr0, &CpuState::cr3, &CpuState::cr4, &CpuState::efer);
    move(State::code_segment, &CpuState::privilege);
    move(State::cr2, &CpuState::cr2);
    move(State::msrs, &CpuState::msrs);
    move(State::debug, &CpuState::debug);
    move(State::tsc_offset, &CpuState::tsc_offset);
    move(State::xcr0, &CpuState::xcr0);
}

u64 port_access(u16 port, u64 flags) {
    return PortAccess::of(port, 1, flags).detail;
}

}  // namespace

Cpuid boastful_cpu(u32 leaf, u32 subleaf) {
    constexpr u32 all = ~0U;
    constexpr Cpuid components[] = {{256, 576}, {64, 960},   {64, 1024},
                                    {64, 1088}, {512, 1152}, {1024, 1664}};
    if (leaf == 0xd && subleaf >= 2 && subleaf <= 7)
        return components[subleaf - 2];
    if (leaf == 0x8000'0008)
        return {57 << 8 | 46, all, all, all};
    return {all, all, all, all};
}

std::optional<Ending> ending_of(const std::function<void()>& action) {
    try {
        action();
    } catch (Ended ended) {
        return ended.ending;
    }
    return std::nullopt;
}

Rig::Rig(Virtualization virtualization, bool has_lengths, const Setup& setup)
    : tells_length(has_lengths), ram(setup.ram_size),
      start{.tsc_hz = tsc_hz,
            .vcpu = {virtualization, VcpuFeatures::rdtscp, 7},
            .cpu_count = u16(setup.host_cpus.size()),
            .manages = setup.manages,
            .unix_seconds = unix_seconds,
            .ram = {reinterpret_cast<u64>(ram.data()), ram.size()},
            .trust = setup.trust,
            .backend = setup.backend},
      others(start.cpu_count - 1) {
    current = this;
    log_sink = [](std::string_view line) { current->logged += line; };
    std::ranges::copy(setup.host_cpus, start.host_cpu);
    machine = std::make_unique<Machine>(start, control, channels.data());
    if (start.trust.program_count != 0)
        machine->attach_trust(start);
    must(machine->map_memory(start.ram), "map the guest's memory");
    for (unsigned number = 0; number < start.cpu_count; ++number) {
        Player& one = player(number);
        one.cpu = std::make_unique<VirtualCpu>(
            *machine, number, one.message,
            CpuidTable(boastful_cpu, start.vcpu, tsc_hz, {number, start.cpu_count}));
        one.guest.deadline = never;
        one.guest.xcr0 = 1;
    }

    message.rip = code;
    message.rflags = rflags::always_one;
    message.cr0 = cr0::pe;
    for (Segment& segment : message.segment)
        segment = {0x10, 0xc93, ~0U, 0};
    message.segment[cs] = {0x08, 0xc9b, ~0U, 0};
    copy(cpu->handle_shared(Exit::startup, State::none), message, guest);
}

void Player::exit(Exit reason, u64 length, u64 detail) {
    Rig& rig = *Rig::current;
    rig.playing = this;
    if (reason == Exit::deadline)
        rig.now = std::max(rig.now, std::exchange(guest.deadline, never));
    if (reason == Exit::interrupt_window)
        guest.requests &= ~Request::interrupt_window;
    guest.length = rig.tells_length || reason == Exit::port ? length : 0;

    std::memset(&message, 0xa5, sizeof(message));
    message.detail = detail;
    message.address = guest.address;
    State sent = descriptor(reason, rig.tells_length);
    copy(sent, guest, message);
    State changed = cpu->handle_shared(reason, sent);
    if (has(changed, State::instruction))
        guest.blocking &= ~Blocking::shadow;
    copy(changed, message, guest);
}

void Player::run(Exit reason, std::initializer_list<u8> bytes, u64 detail) {
    guest.rip = code;
    std::ranges::copy(bytes, &Rig::current->ram[code]);
    exit(reason, bytes.size(), detail);
}

u8 Player::in(u16 port) {
    run(Exit::port, {0xec}, port_access(port, PortAccess::in));
    return u8(guest.gpr[rax]);
}

void Player::out(u16 port, u8 value) {
    guest.gpr[rax] = value;
    run(Exit::port, {0xee}, port_access(port, 0));
}

Cpuid Player::cpuid(u32 leaf, u32 subleaf) {
    guest.gpr[rax] = leaf;
    guest.gpr[rcx] = subleaf;
    run(Exit::cpuid, {0x0f, 0xa2});
    return {u32(guest.gpr[rax]), u32(guest.gpr[rbx]), u32(guest.gpr[rcx]), u32(guest.gpr[rdx])};
}

std::optional<u64> Player::read_msr(u32 index) {
    guest.gpr[rcx] = index;
    run(Exit::read_msr, {0x0f, 0x32});
    if (guest.rip == code && take_event() == fault(exception::general_protection))
        return std::nullopt;
    return guest.gpr[rdx] << 32 | guest.gpr[rax];
}

bool Player::write_msr(u32 index, u64 value) {
    guest.gpr[rcx] = index;
    guest.gpr[rax] = u32(value);
    guest.gpr[rdx] = value >> 32;
    run(Exit::write_msr, {0x0f, 0x30});
    return guest.rip != code || take_event() != fault(exception::general_protection);
}

u32 Player::take_event() {
    u32 event = std::exchange(guest.event, 0);
    return event & Event::valid ? event & ~Event::valid : 0;
}

std::string Rig::take_output(unsigned channel) {
    u8 buffer[page_size];
    size_t count = RingReader(channels[channel].output, NoSignal{}).read(buffer);
    badges |= bit(console_badge);
    return {buffer, buffer + count};
}

void Rig::type(std::string_view text, unsigned channel) {
    RingWriter(channels[channel].input, NoSignal{}).write(bytes_of(text));
    badges |= bit(console_badge);
}

}  // namespace cairn::vmm::test

namespace cairn::vmm::host {

using test::Rig;

u64 now() {
    return Rig::current->now;
}

void read_state(State groups) {
    ++Rig::current->fetches;
    test::copy(groups, Rig::current->playing->guest, Rig::current->playing->message);
}

u64 wait(unsigned cpu, u64 deadline) {
    Rig& rig = *Rig::current;
    test::Player& player = rig.player(cpu);
    if (!player.signalled && !player.badges && deadline > rig.now) {
        ++player.sleeps;
        if (deadline != never)
            rig.now = deadline;
        else if (player.meanwhile)
            player.meanwhile();
        if ((deadline == never && !player.signalled && !player.badges) ||
            player.sleeps > player.max_sleeps)
            throw test::Asleep{};
    }
    rig.playing = &player;
    return (std::exchange(player.signalled, false) ? bit(own_badge) : 0) |
           std::exchange(player.badges, 0);
}

void wake(unsigned cpu) {
    Rig::current->player(cpu).signalled = true;
}

u32 configure(ConfigurationAccess) {
    throw std::logic_error("a guest without assigned functions configures one");
}

void LockSemaphore::up() {}

void LockSemaphore::down() {
    throw std::logic_error("a handler sleeps with the lock held");
}

void signal_console() {
    ++Rig::current->console_signals;
}

void signal_block() {
    throw std::logic_error("a guest without disks signals blksvc");
}

void signal_net(unsigned) {
    if (Rig::current->start.trust.program_count == 0)
        throw std::logic_error("a guest without NICs signals netsvc");
    ++Rig::current->net_signals;
    if (Rig::current->on_net_signal)
        Rig::current->on_net_signal();
}

void signal_client() {
    ++Rig::current->client_signals;
}

std::optional<u64> random() {
    return std::nullopt;
}

void end(Ending ending) {
    throw test::Ended{ending};
}

}  // namespace cairn::vmm::host
