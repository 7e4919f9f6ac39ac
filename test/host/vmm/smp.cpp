// Several vCPUs. While one sleeps, its `meanwhile` plays the others.
#include "test/host/vmm/rig.hpp"
#include <condition_variable>
#include <doctest/doctest.h>
#include <mutex>
#include <thread>

namespace cairn::vmm::test {
namespace {

constexpr u32 nmi = 0x400, init = 0x4500, startup = 0x600;
constexpr u16 com1 = 0x3f8;

void write_apic(Player& player, apic::Index index, u64 value) {
    REQUIRE(player.write_msr(msr::x2apic + index, value));
}

void send(Player& sender, u64 destination, u32 command) {
    write_apic(sender, apic::command, destination << 32 | command);
}

void enable_apic(Player& player) {
    REQUIRE(player.write_msr(msr::apic_base, 0xfee0'0c00));
    write_apic(player, apic::spurious, 0x1ff);
    player.guest.rflags |= rflags::interrupt;
}

void halt(Player& player) {
    player.run(Exit::halt, {0xf4});
}

u64 hypercall(Player& player, u64 number, u64 second_argument) {
    player.guest.gpr[rax] = number;
    player.guest.gpr[rcx] = second_argument;
    player.run(Exit::hypercall, {0x0f, 0x01, 0xc1});
    return player.guest.gpr[rax];
}

/// All run in protected mode, with their x2APICs and interrupts on.
struct Smp : Rig {
    explicit Smp(const std::vector<u16>& host_cpus = {0, 1, 2}, u64 ram_size = 64 * KiB)
        : Rig(Virtualization::vt_x, true, {.host_cpus = host_cpus, .ram_size = ram_size}) {
        enable_apic(*this);
        for (Player& other : others) {
            send(*this, other.cpu->number(), init);
            send(*this, other.cpu->number(), startup);
            other.exit(Exit::startup);
            other.guest.cr0 = guest.cr0;
            std::ranges::copy(guest.segment, other.guest.segment);
            enable_apic(other);
            other.exit(Exit::recall);
        }
        exit(Exit::recall);
    }

    Player& second = others[0];
    Player& third = others[1];
};

}  // namespace

TEST_CASE("a vCPU sleeps through all but a startup, and then runs that page in real mode") {
    Rig rig(Virtualization::vt_x, true, {{0, 1}});
    enable_apic(rig);
    Player& second = rig.others[0];
    std::vector<u32> commands = {nmi, 0x40, init, nmi, startup | 0x9a};
    second.meanwhile = [&] { send(rig, 1, commands.at(second.sleeps - 1)); };
    second.exit(Exit::startup);

    CHECK(second.sleeps == commands.size());
    CHECK(second.guest.segment[cs].selector == 0x9a00);
    CHECK(second.guest.segment[cs].base == 0x9a000);
    CHECK(second.guest.rip == 0);
    CHECK(second.guest.cr0 == 0x10);
    CHECK(second.guest.tsc_offset == rig.guest.tsc_offset);
    CHECK(second.take_event() == 0);
}

TEST_CASE_FIXTURE(Smp, "a startup does nothing to a vCPU that runs") {
    second.guest.rip = 0x1234;
    send(*this, 1, startup | 7);
    second.exit(Exit::recall);
    CHECK(second.guest.rip == 0x1234);
}

TEST_CASE_FIXTURE(Smp, "an INIT stops a vCPU wherever it is, and a startup finds it reset") {
    REQUIRE(second.write_msr(ParavirtualClock::system_time_msr, 0x2001));
    REQUIRE(second.write_msr(ParavirtualEoi::msr, 0x3001));
    second.guest.gpr[r12] = second.guest.cr3 = second.guest.debug.dr7 = 0x5000;
    second.guest.blocking = Blocking::nmi;
    second.sleeps = 0;
    second.meanwhile = [&] { send(*this, 1, startup | 7); };
    SUBCASE("running") {
        send(*this, 1, init);
        second.exit(Exit::recall);
    }
    SUBCASE("on its way to the VMM") {
        send(*this, 1, init);
        second.out(com1 + 7, 0x55);
        CHECK(in(com1 + 7) == 0);
    }
    SUBCASE("halted") {
        second.meanwhile = [&] { send(*this, 1, second.sleeps == 1 ? init : startup | 7); };
        halt(second);
    }
    CHECK(second.sleeps > 0);
    CHECK(second.guest.segment[cs].base + second.guest.rip == 0x7000);
    CHECK((second.guest.gpr[r12] | second.guest.cr3 | second.guest.blocking) == 0);
    CHECK(second.guest.debug.dr7 == 0x400);
    CHECK(second.guest.rflags == 2);
    CHECK(second.read_msr(ParavirtualClock::system_time_msr) == 0);
    CHECK(second.read_msr(ParavirtualEoi::msr) == 0);
}

TEST_CASE_FIXTURE(Smp, "an IPI signals its addressees and no others") {
    for (auto [command, event] : {std::pair<u32, u32>{0x40, 0x40}, {nmi, Event::nmi | 2}}) {
        send(second, 2, command);
        CHECK((third.signalled && !second.signalled && !signalled));
        third.exit(Exit::recall);
        CHECK(third.take_event() == event);
    }
    send(third, 0, 0xc'0050);
    CHECK((signalled && second.signalled && !third.signalled));
}

TEST_CASE_FIXTURE(Smp, "an IPI ends a halt, whether it comes before or during it") {
    SUBCASE("before") {
        send(*this, 1, 0x40);
    }
    SUBCASE("during") {
        second.meanwhile = [&] { send(*this, 1, 0x40); };
    }
    halt(second);
    CHECK(second.take_event() == 0x40);
}

TEST_CASE_FIXTURE(Smp, "a kick ends one halt, even with interrupts off") {
    second.guest.rflags &= ~rflags::interrupt;
    SUBCASE("before") {
        CHECK(hypercall(*this, 5, 1) == 0);
    }
    SUBCASE("during") {
        second.meanwhile = [&] { hypercall(*this, 5, 1); };
    }
    halt(second);
    CHECK(second.guest.rip == code + 1);

    second.meanwhile = nullptr;
    for (u64 nobody : {3, 65, -1})
        hypercall(*this, 5, nobody);
    CHECK(hypercall(*this, 6, 1) == u32(-1000));
    guest.privilege = 3;
    hypercall(*this, 5, 1);
    CHECK(take_event() == (Event::exception | exception::invalid_opcode));
    CHECK_THROWS_AS(halt(second), Asleep);
}

TEST_CASE_FIXTURE(Smp, "one hypercall interrupts the vCPUs of a bitmap that exist") {
    auto send_ipis = [&](u64 low, u64 high, u64 first, u64 command) {
        guest.gpr[rbx] = low;
        guest.gpr[rdx] = first;
        guest.gpr[rsi] = command;
        return hypercall(*this, 10, high);
    };
    for (u32 refused : {init, startup, 0x140U, 0x840U, 0xc'0040U})
        CHECK(send_ipis(7, 0, 0, refused) == u32(-22));
    for (u64 first : {3, 63, 64, 65, -1})
        CHECK(send_ipis(~u64{0}, ~u64{0}, first, 0x40) == 0);
    CHECK(send_ipis(0, 7, 0, 0x40) == 0);
    CHECK((!second.signalled && !third.signalled && take_event() == 0));

    CHECK(send_ipis(0b1101, 0, 0, 0x40) == 2);
    CHECK((take_event() == 0x40 && !second.signalled && third.signalled));
    CHECK(send_ipis(1, 0, 1, nmi) == 1);
    for (auto [player, event] :
         {std::pair<Player*, u32>{&second, Event::nmi | 2}, {&third, 0x40}}) {
        player->exit(Exit::recall);
        CHECK(player->take_event() == event);
    }
}

TEST_CASE("a vCPU that has signalled another on its CPU gives way at its first PAUSE") {
    Smp rig({0, 1, 1});
    auto naps_at_once = [&] {
        rig.second.sleeps = 0;
        rig.second.run(Exit::pause, {0xf3, 0x90});
        return rig.second.sleeps == 1;
    };
    send(rig.second, 0, 0x40);
    CHECK(!naps_at_once());
    send(rig.second, 2, 0x40);
    CHECK(naps_at_once());
    CHECK(!naps_at_once());

    send(rig.second, 2, 0x40);
    rig.second.meanwhile = [&] { send(rig, 1, 0x40); };
    halt(rig.second);
    CHECK(!naps_at_once());
}

TEST_CASE("a vCPU that spins gives way if another shares its CPU") {
    Smp rig({0, 1, 1});
    CHECK(rig.guest.requests == 0);
    CHECK(rig.second.guest.requests == Request::pause);
    auto naps_in_a_loop = [&](u64 cycles_a_round) {
        rig.second.sleeps = 0;
        for (int round = 0; round < 100; ++round) {
            rig.now += cycles_a_round;
            rig.second.run(Exit::pause, {0xf3, 0x90});
        }
        return rig.second.sleeps;
    };
    CHECK(naps_in_a_loop(Rig::tsc_hz / 100) == 0);
    CHECK(naps_in_a_loop(2000) > 1);
    CHECK(rig.second.guest.rip == Rig::code + 2);
    send(rig, 1, 0x40);
    naps_in_a_loop(2000);
    CHECK(rig.second.signalled);
}

TEST_CASE_FIXTURE(Smp, "vCPU 0 keeps the shared timers going while it halts with interrupts off") {
    auto write_io_apic = [&](u32 index, u32 value) {
        for (auto [offset, word] : {std::pair<u8, u32>{0, index}, {0x10, value}}) {
            second.guest.gpr[rax] = word;
            second.run(Exit::memory, {0xa3, offset, 0x00, 0xc0, 0xfe});
        }
    };
    write_io_apic(0x15, 1 << 24);
    write_io_apic(0x14, 0x40);
    second.out(0x43, 0x30);
    second.out(0x40, 0);
    second.out(0x40, 1);
    guest.rflags &= ~rflags::interrupt;
    CHECK_THROWS_AS(halt(*this), Asleep);
    REQUIRE(second.signalled);
    second.exit(Exit::recall);
    CHECK(second.take_event() == 0x40);
}

TEST_CASE("all vCPUs stand still while the console is behind, and no byte is lost") {
    Smp rig(std::vector<u16>(max_vcpus, 0));
    std::string sent, received;
    auto write = [&](Player& player) {
        sent += char(sent.size() % 251);
        player.out(com1, sent.back());
    };
    // Each has written before it learns of the pause. vCPU 0 is the last, and wakes the rest.
    for (unsigned number = 1; number < max_vcpus; ++number)
        rig.player(number).meanwhile = [&, number] { write(rig.player((number + 1) % max_vcpus)); };
    rig.meanwhile = [&] { received += rig.take_output(); };
    while (received.empty())
        write(rig.second);
    CHECK(rig.others.back().sleeps == 1);
    CHECK(ending_of([&] { rig.out(0xcf9, 6); }) == Ending::reboot);
    CHECK(received + rig.take_output() == sent);
}

TEST_CASE_FIXTURE(Smp, "any vCPU can end the guest, after its last words, and none runs on") {
    second.out(com1, '!');
    Ending expected{};
    SUBCASE("reset") {
        expected = Ending::reboot;
        CHECK_THROWS_AS(second.out(0xcf9, 6), Asleep);
    }
    SUBCASE("triple fault") {
        expected = Ending::failed;
        CHECK_THROWS_AS(second.exit(Exit::triple_fault), Asleep);
    }
    REQUIRE((signalled && third.signalled));
    CHECK_THROWS_AS(third.exit(Exit::triple_fault), Asleep);
    CHECK(ending_of([&] { exit(Exit::recall); }) == expected);
    CHECK(take_output() == "!");
}

TEST_CASE_FIXTURE(Smp, "clock records are alike, and say so only while the TSCs are") {
    auto record = [&](u64 address) {
        return *machine->memory.read<ParavirtualClock::TimeRecord>({address});
    };
    REQUIRE(write_msr(ParavirtualClock::system_time_msr, 0x2001));
    now += 12345;
    REQUIRE(second.write_msr(ParavirtualClock::system_time_msr, 0x2041));
    CHECK(std::memcmp(&ram[0x2000], &ram[0x2040], 32) == 0);
    CHECK(record(0x2000).flags == 1);

    REQUIRE(second.write_msr(0x10, 99'999));
    CHECK((record(0x2000).flags | record(0x2040).flags) == 0);
    CHECK(second.guest.tsc_offset - record(0x2040).tsc == guest.tsc_offset - record(0x2000).tsc);
    REQUIRE((write_msr(0x10, 99'999) && third.write_msr(0x10, 99'999)));
    CHECK((record(0x2000).flags & record(0x2040).flags) == 1);
}

TEST_CASE_FIXTURE(Smp, "the devices' time stands still on a CPU whose TSC lags") {
    now += 5000;
    u64 first = Machine::time();
    now -= 10;
    CHECK(Machine::time() == first);
}

TEST_CASE("every leaf describes one package with a core for each vCPU, whatever their number") {
    auto with_three_caches = [](u32 leaf, u32 subleaf) {
        if (leaf == 4)
            return Cpuid{subleaf < 3 ? 0xffff'c003 | (subleaf + 1) << 5 : 0};
        return boastful_cpu(leaf, subleaf);
    };
    for (u32 count = 1; count <= max_vcpus; ++count) {
        CAPTURE(count);
        u32 ids = std::bit_ceil(count), shift = std::countr_zero(ids);
        for (u32 id : {0U, count / 2, count - 1}) {
            for (auto kind : {Virtualization::vt_x, Virtualization::amd_v}) {
                bool amd = kind == Virtualization::amd_v;
                CpuidTable table(with_three_caches, {kind}, Rig::tsc_hz, {id, count});
                auto ask = [&](u32 leaf, u32 subleaf = 0) {
                    return table.lookup(leaf, subleaf, {});
                };
                auto level = [&](u32 number) {
                    return std::bit_cast<std::array<u32, 4>>(ask(0xb, number));
                };
                CHECK((ask(1).ebx >> 16) == (id << 8 | (amd ? count : ids)));
                CHECK(bits(ask(1).edx, 28, 28) == (count > 1));
                CHECK(level(0) == std::array{0U, 1U, 0x100U, id});
                CHECK(level(1) == std::array{shift, count, 0x201U, id});
                CHECK(level(2) == std::array{0U, 0U, 2U, id});
                CHECK((ask(4, 1).eax >> 14) == (ids - 1) << 12);
                CHECK((ask(4, 2).eax >> 14) == ((ids - 1) << 12 | (ids - 1)));
                CHECK(bits(ask(0x8000'0001).ecx, 1, 1) == (amd && count > 1));
                CHECK(ask(0x8000'0008).ecx == (amd ? shift << 12 | (count - 1) : 0));
            }
        }
    }
}

TEST_CASE("the lock excludes, sleeps instead of spinning, and leaves nobody asleep") {
    static std::mutex mutex;
    static std::condition_variable raised;
    static unsigned count, waiters;
    // As the kernel's: a count goes to a waiter if there is one, and a newcomer drains the rest.
    struct Semaphore {
        static void up() {
            std::lock_guard guard(mutex);
            ++count;
            raised.notify_one();
        }
        static void down() {
            std::unique_lock guard(mutex);
            ++waiters;
            raised.wait(guard, [] { return count > 0; });
            count = std::min(count - 1, --waiters);
        }
    };
    constexpr unsigned thread_count = 8, rounds = 2000;
    Lock<Semaphore> lock;
    unsigned total = 0;
    {
        std::vector<std::jthread> threads(thread_count);
        std::lock_guard gate(lock);
        for (std::jthread& thread : threads) {
            thread = std::jthread([&] {
                for (unsigned round = 0; round < rounds; ++round) {
                    std::lock_guard guard(lock);
                    unsigned seen = total;
                    if (round % 64 == 0)
                        std::this_thread::yield();
                    total = seen + 1;
                }
            });
        }
        auto sleepers = [] {
            std::lock_guard guard(mutex);
            return waiters;
        };
        while (sleepers() < thread_count)
            std::this_thread::yield();
    }
    CHECK(total == thread_count * rounds);
}

TEST_CASE("any vCPU can wait in the BIOS for a key, asleep and with interrupts enabled") {
    std::vector<u8> storage(GuestStart::bios_storage_size);
    Smp rig({0, 1, 2}, 2 * MiB);
    rig.machine->attach_bios({reinterpret_cast<u64>(storage.data()), storage.size()});
    constexpr u16 stub = bios::rom::stub(0x16).offset;
    for (Player* player : std::initializer_list<Player*>{&rig, &rig.second}) {
        enter_real_mode(player->guest, 0xf000, stub);
        for (int round = 0; round < 2; ++round)
            player->exit(Exit::instruction);
        CHECK(player->sleeps != 0);
        CHECK(player->guest.rip == stub);
        CHECK((player->guest.rflags & rflags::interrupt));

        rig.type("a");
        rig.exit(Exit::recall);
        player->exit(Exit::instruction);
        CHECK(player->guest.rip == stub + 2);
        CHECK(player->guest.gpr[rax] == 0x1e61);
    }
}

}  // namespace cairn::vmm::test
