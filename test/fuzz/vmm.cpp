// A hostile guest against the chipset's devices, and against the exit handlers with all of them.
#include "test/fuzz/fuzz.hpp"
#include "test/host/vmm/rig.hpp"

namespace cairn::fuzz {
namespace {

using namespace vmm;
using namespace vmm::test;

/// Chooses accesses that get past the devices' decoding.
class Guest : protected Choices {
protected:
    explicit Guest(Bytes input) : Choices(input) {}

    /// Sparse values get past reserved-bit checks, and dense ones find them.
    u64 some_value(u64 time) {
        switch (below(6)) {
        case 0: return byte();
        case 1: return below(64);
        case 2: return below(0x200);
        case 3: return u64{below(4)} << one_of({32, 56}) | below(0x10'0000);
        case 4: return time + below(0x10'0000);
        default: return edgy();
        }
    }

    u16 some_port() {
        constexpr u16 pairs[] = {0x20,  0x20,  0x40,  0x42,  0x61,  0x70,  0xa0,  0x2f8,
                                 0x3f8, 0x3fa, 0x3fc, 0x3fe, 0x4d0, 0x600, 0x602, 0x608,
                                 0x60a, 0x604, 0x64,  0x92,  0xcf8, 0xcfc, 0xcfe, 0x1000};
        return one_in(32) ? any<u16>() : u16(one_of(pairs) + below(2));
    }

    unsigned some_port_size() { return one_in(4) ? 2 << below(2) : 1; }
    u32 some_pci_address() { return 1U << 31 | one_of({0, 20, 20, 31}) << 11 | 4 * below(20); }

    u64 some_register() {
        u64 page = one_of({0xfec0'0000, 0xfee0'0000, 0xfee0'0000});
        return page + (one_in(8) ? below(page_size) : 16 * below(page == 0xfec0'0000 ? 5 : 0x41));
    }
};

/// The PIC, PIT, RTC, UARTs, I/O APIC, local APICs, power management and PCI bus.
class Devices : Guest {
public:
    explicit Devices(Bytes input) : Guest(input) {}

    void play() {
        for (unsigned cpu = 0; cpu < cpus; ++cpu)
            chipset_.write_memory(cpu, {0xfee0'00f0}, 4, 0x1ff);
        for (unsigned round = 0; !is_over(); ++round) {
            unsigned watched = round % cpus;
            bool pending = chipset_.interrupt_pending(watched);
            u64 deadline = chipset_.next_deadline(watched);
            chipset_.clear_changed(watched);
            step(below(cpus));
            bool has_news = (chipset_.interrupt_pending(watched) && !pending) ||
                            chipset_.next_deadline(watched) < deadline;
            require(!has_news || chipset_.changed(watched),
                    "each new interrupt or earlier deadline is announced");
        }
    }

private:
    static constexpr unsigned cpus = 2;
    static inline u64 tsc;

    void step(unsigned cpu) {
        switch (below(16)) {
        case 0:
            chipset_.write_memory(cpu, {0xfec0'0000}, 4, below(0x28));
            return chipset_.write_memory(cpu, {0xfec0'0010}, 4, u32(some_value(tsc)));
        case 1:
        case 2:
        case 3: return access_memory(cpu);
        case 4: return access_msr(cpu);
        case 5: chipset_.write_port(0x70, 1, below(14)); return access_port(0x71, 1);
        case 6: chipset_.write_port(0xcf8, 4, some_pci_address()); return access_port(0xcfc, 4);
        case 7: return play_outside();
        case 8: return take_interrupt(cpu);
        case 9: return pass_time(cpu);
        default: u16 port = some_port(); access_port(port, some_port_size());
        }
    }

    void access_port(u16 port, unsigned size) {
        if (one_in(3))
            require(chipset_.read_port(port, size) < bit(8 * size), "a port's value fits");
        else
            chipset_.write_port(port, size, u32(truncate(some_value(tsc), size)));
    }

    void access_memory(unsigned cpu) {
        GuestPhysical address{some_register()};
        unsigned size = one_in(8) ? 1 + below(8) : 4;
        if (one_in(4)) {
            u64 value = chipset_.read_memory(cpu, address, size);
            require(value == truncate(value, size), "a register's value fits");
        } else {
            chipset_.write_memory(cpu, address, size, truncate(some_value(tsc), size));
        }
    }

    void access_msr(unsigned cpu) {
        u32 number = one_of({0x800 + below(0x48), 0x800 + below(0x48), 0x830U, 0x6e0U, 0x1bU});
        u64 value = number == 0x1b ? 0xfee0'0000 | below(16) << 8 : some_value(tsc);
        auto before = chipset_.read_msr(cpu, number);
        if (!chipset_.write_msr(cpu, number, value))
            require(chipset_.read_msr(cpu, number) == before, "a refused write changes nothing");
    }

    void play_outside() {
        Com port = Com(below(2));
        size_t room = chipset_.serial_input_room(port), count = below(40);
        require(chipset_.receive_serial(port, Input(count, 'x')) == std::min(room, count),
                "a UART takes the input that it has room for");
        chipset_.consume_serial_output(port, below(chipset_.serial_output(port).size() + 1));
        if (one_in(4))
            chipset_.press_power_button();
    }

    void take_interrupt(unsigned cpu) {
        chipset_.take_signals(cpu);
        if (chipset_.interrupt_pending(cpu)) {
            bool takes_back = chipset_.can_take_back(cpu) && one_in(2);
            u8 vector = chipset_.acknowledge_interrupt(cpu);
            if (takes_back) {
                chipset_.take_back_interrupt(cpu);
                require(chipset_.interrupt_pending(cpu) &&
                            chipset_.acknowledge_interrupt(cpu) == vector,
                        "an interrupt that was taken back comes again");
            }
        }
        if (!one_in(4))
            chipset_.end_interrupt(cpu);
    }

    void pass_time(unsigned cpu) {
        u64 deadline = chipset_.next_deadline(cpu);
        tsc = one_in(2) && deadline - tsc < bit(44) ? deadline : tsc + edgy() % bit(40);
        chipset_.advance(cpu);
        require(chipset_.next_deadline(cpu) > tsc, "a deadline that has been served is over");
    }

    Clock restarted_clock() {
        tsc = 0;
        return {[] { return tsc; }, one_of<u64>({100'000'000, 2'893'451'237, 5'000'000'000})};
    }

    Chipset chipset_{restarted_clock(), any<u32>(), {cpus, true}};
};

/// Any exits of a driver VM's vCPUs: what goes back is a state that the architecture allows.
class Exits : Guest {
public:
    explicit Exits(Bytes input) : Guest(input), rig_(make_rig()) {
        require(rig_.machine->attach_backend(rig_.start.backend).has_value(), "it can be mapped");
        for (unsigned cpu = 1; cpu < rig_.start.cpu_count; ++cpu)
            is_asleep_[cpu] = sleeps(rig_.player(cpu), [&] { player_->exit(Exit::startup); });
    }

    void play() {
        ending_of([&] {
            while (!is_over()) {
                unsigned cpu = below(rig_.start.cpu_count);
                is_asleep_[cpu] = sleeps(rig_.player(cpu), [&] {
                    if (!is_asleep_[cpu])
                        return step();
                    rig_.machine->kick(cpu);
                    play_outside();
                });
            }
        });
        std::erase(rig_.logged, '\n');
        require(is_printable(rig_.logged), "the log stays text");
    }

private:
    Rig make_rig() {
        Region storage{reinterpret_cast<u64>(storage_), sizeof(storage_)};
        Setup setup{.host_cpus = std::vector<u16>(1 + below(3)),
                    .manages = one_in(2),
                    .backend = {{1 * GiB, page_size},
                                {2 * GiB, page_size},
                                {3 * GiB, sizeof(net::Channel)},
                                {4 * GiB, max_windows_size},
                                storage}};
        auto virtualization = one_of({Virtualization::vt_x, Virtualization::amd_v});
        return Rig(virtualization, one_in(2), setup);
    }

    bool sleeps(Player& player, const std::function<void()>& action) {
        player_ = &player;
        player.max_sleeps = player.sleeps + 8;
        try {
            action();
        } catch (Asleep) {
            return true;
        }
        return false;
    }

    void step() {
        CpuState& guest = player_->guest;
        shuffle(guest);
        switch (below(25)) {
        case 0: return check_cpuid();
        case 1:
        case 2:
        case 3:
        case 4: return access_msr(guest);
        case 5:
        case 6:
        case 7:
            guest.gpr[rbx] = guest.address = some_register();
            guest.gpr[rax] = some_value(time());
            return run(Exit::memory, {one_of<u8>({0x89, 0x89, 0x89, 0x8b, 0x87, 0x0c}), 0x03});
        case 8: return run(Exit::halt, {0xf4});
        case 9: return run(Exit::pause, {0xf3, 0x90});
        case 10: guest.gpr[rax] = below(12); return run(Exit::hypercall, {0x0f, 0x01, 0xd9});
        case 11:
            guest.gpr[rcx] = one_in(8);
            guest.gpr[rdx] = one_in(8);
            guest.gpr[rax] = one_of<u64>({1, 3, 7, byte()});
            return run(Exit::instruction, {0x0f, one_of<u8>({0x01, 0x01, 0x09, 0x33}), 0xd1});
        case 12: return run(one_of({Exit::memory, Exit::cpuid, Exit::halt}), {byte(), byte()});
        case 13: return play_outside();
        case 14: return follow_requests(guest);
        case 15:
            access_port(guest, 0xcf8, 4, 0, some_pci_address());
            return access_port(guest, 0xcfc, 4, 0, some_value(0));
        case 16: return access_port(guest, u16(0x1000 + below(16)), 4, 0, some_value(0));
        case 17:
        case 18:
        case 19: return use_apic(guest);
        case 20:
            return run(one_in(16) ? Exit(u32(Exit::task_switch) + below(3)) : Exit::recall, {});
        case 21:  // The delivery of an event meets a device.
            guest.blocking = 0;
            guest.event = Event::valid | one_of({fault(exception::page_fault), 0x20U});
            return run(Exit::memory, {});
        default:
            u16 port = some_port();
            unsigned size = some_port_size();
            u64 flags = (one_in(3) ? PortAccess::in : 0) | (one_in(8) ? PortAccess::string : 0);
            access_port(guest, port, size, flags, some_value(0));
        }
    }

    /// What a guest does between two exits.
    void shuffle(CpuState& guest) {
        if (guest.event & Event::valid && u8(guest.event) == exception::nmi)
            guest.blocking |= Blocking::nmi;
        guest.event = 0;
        u8 bits = byte();
        guest.rflags = rflags::always_one | (bits & 1 ? rflags::interrupt : 0) |
                       (bits % 64 == 62 ? rflags::trap : 0);
        guest.blocking =
            (bits & 2 ? guest.blocking & Blocking::nmi : 0) | (bits >= 0xe0 ? Blocking::shadow : 0);
        guest.cr0 = cr0::pe;
        guest.cr4 = cr4::osxsave;
        std::ranges::copy(flat_, guest.segment);
        guest.gpr[rax] = byte();
        guest.gpr[rcx] = bits % 5;
    }

    void play_outside() {
        rig_.type("typed", below(2));
        rig_.take_output(0);
        rig_.take_output(1);
        RingWriter(rig_.channels[0].log, NoSignal{}).discard();
        rig_.badges |= bit(one_of({console_badge, root_badge, net_badge}));
        rig_.control.button_presses += one_in(4);
        rig_.now += below(0x100'0000);
        run(Exit::recall, {});
    }

    void follow_requests(CpuState& guest) {
        if (guest.requests & Request::interrupt_window) {
            guest.rflags |= rflags::interrupt;
            guest.blocking &= ~Blocking::shadow;
            run(Exit::interrupt_window, {});
        } else if (guest.deadline < rig_.now + bit(44)) {
            run(Exit::deadline, {});
            require(guest.deadline > rig_.now, "a deadline that has been served is over");
        }
    }

    /// As a kernel would: it is turned on, sends IPIs, runs its timer and ends interrupts.
    void use_apic(CpuState& guest) {
        constexpr std::pair<u32, u32> writes[] = {
            {0xf0, 0x1ff},     {0xf0, 0x1ff},     {0xb0, 0},         {0x300, 0x8'0040},
            {0x300, 0x4'0050}, {0x300, 0xc'4500}, {0x300, 0xc'4601}, {0x300, 0xc'4601},
            {0x300, 0x8'0400}, {0x320, 0x2'0060}, {0x320, 0x4'0060}, {0x380, 100'000}};
        auto [offset, value] = one_of(writes);
        if (player_ != &rig_ && value == 0xc'4500)
            return;  // An INIT to vCPU 0 would end the script.
        guest.gpr[rbx] = guest.address = 0xfee0'0000 + offset;
        guest.gpr[rax] = value;
        run(Exit::memory, {0x89, 0x03});
    }

    void access_port(CpuState& guest, u16 port, unsigned size, u64 flags, u64 value) {
        guest.event = 0;
        guest.gpr[rax] = value;
        guest.gpr[rdx] = port;
        guest.gpr[rsi] = guest.gpr[rdi] = rig_.ram.size() - 8;
        u8 opcode = (flags & PortAccess::string ? 0x6c : 0xec) + (flags & PortAccess::in ? 0 : 2) +
                    (size != 1);
        run(Exit::port, {u8(size == 2 ? 0x66 : 0x3e), 0xf3, opcode},
            PortAccess::of(port, size, flags).detail);
    }

    void access_msr(CpuState& guest) {
        constexpr u32 firsts[] = {0x10,        0x17,        0x1b,        0x8b,       0xfe,
                                  0x1a0,       0x200,       0x250,       0x268,      0x277,
                                  0x2ff,       0x6e0,       0x808,       0x830,      0xc000'0080,
                                  0xc000'0103, 0xc001'0010, 0x4b56'4d00, 0x4b56'4d04};
        u32 index =
            one_in(16) ? any<u32>() : one_of(firsts) + (one_in(2) ? below(one_of({2, 5, 16})) : 0);
        u64 value = index == 0x1b ? 0xfee0'0000 | below(16) << 8 : some_value(time());
        if (index == 0x830 && one_in(2))
            value = u64{below(3)} << 32 | one_of({0x400, 0x4500, 0x600, 0x40});
        guest.gpr[rcx] = index;
        guest.gpr[rax] = u32(value);
        guest.gpr[rdx] = value >> 32;
        if (one_in(3))
            run(Exit::read_msr, {0x0f, 0x32});
        else
            run(Exit::write_msr, {0x0f, 0x30});
    }

    /// The host claims every feature.
    void check_cpuid() {
        auto& registers = player_->guest.gpr;
        u32 leaf = one_of({0U, 0U, 0x4000'0000U, 0x8000'0000U, any<u32>()}) + below(0x24);
        registers[rax] = leaf;
        registers[rcx] = one_in(8) ? any<u32>() : below(9);
        run(Exit::cpuid, {0x0f, 0xa2});
        if (player_->guest.rip != Player::code + 2)
            return;
        constexpr u64 vmx = bit(5), svm = bit(2);
        require(!(registers[rcx] & (leaf == 1             ? vmx
                                    : leaf == 0x8000'0001 ? svm
                                                          : 0)),
                "virtualization is not offered");
        require((registers[rax] | registers[rbx] | registers[rcx] | registers[rdx]) < bit(32),
                "CPUID clears the upper halves");
    }

    void run(Exit exit, std::initializer_list<u8> code, u64 detail = 0) {
        CpuState& guest = player_->guest;
        const CpuState before = guest;
        player_->run(exit, code, detail);
        require(is_valid_xcr0(guest.xcr0, 0xff) && is_valid_pat(guest.msrs.pat) &&
                    is_canonical(guest.msrs.lstar) && is_canonical(guest.msrs.cstar) &&
                    !(guest.efer & ~(efer::sce | efer::lme | efer::nxe)),
                "what the kernel loads into the CPU is valid");
        require(!(guest.blocking & ~(Blocking::shadow | Blocking::nmi)) &&
                    !(guest.requests & ~(Request::whole_window | Request::pause)),
                "no group goes back that was not loaded");
        check_event(guest);
        if (guest.cr0 != before.cr0)
            return require(player_ != &rig_, "only a startup IPI changes a vCPU's mode");
        require(guest.cr4 == before.cr4 && guest.cr3 == before.cr3 &&
                    std::memcmp(guest.segment, before.segment, sizeof(guest.segment)) == 0 &&
                    std::equal(guest.gpr + r8, guest.gpr + 16, before.gpr + r8),
                "an exit leaves alone what is not its instruction's");
        if (has_fault(guest) && exit != Exit::recall)
            require(guest.rip == Player::code && std::ranges::equal(guest.gpr, before.gpr) &&
                        std::memcmp(&guest.msrs, &before.msrs, sizeof(guest.msrs)) == 0,
                    "an instruction that faults has no effect");
    }

    static bool has_fault(const CpuState& guest) {
        return (guest.event & Event::type_mask) == Event::exception &&
               u8(guest.event) != exception::debug;
    }

    /// SDM 3, 27.2.1.3 and 27.3.1.5.
    static void check_event(const CpuState& guest) {
        u32 event = guest.event & ~Event::valid;
        if (guest.event == 0)
            return;
        require(!(guest.blocking & Blocking::shadow), "no event comes in an interrupt shadow");
        if (event < 256)
            require(guest.rflags & rflags::interrupt, "an interrupt waits for RFLAGS.IF");
        else if (event == (Event::nmi | exception::nmi))
            require(!(guest.blocking & Blocking::nmi), "an NMI waits for the last one's IRET");
        else
            require(event == fault(exception::general_protection) ||
                        event == fault(exception::stack) ||
                        event == fault(exception::double_fault) ||
                        event == (Event::exception | exception::invalid_opcode) ||
                        event == (Event::exception | exception::debug),
                    "an exception is one that the instruction can raise");
    }

    u64 time() const { return rig_.now - Rig::start_tsc; }

    alignas(Backend) u8 storage_[GuestBackend::storage_size];
    Rig rig_;
    Player* player_ = nullptr;
    bool is_asleep_[3] = {};
    const std::array<Segment, 6> flat_ = std::to_array(rig_.guest.segment);
};

const Target devices("devices", play<Devices>, noise<400, 8000>);
const Target exits("exits", play<Exits>, noise<100, 2000>);

}  // namespace
}  // namespace cairn::fuzz
