// The trust device's registers, memories and signals.
#include "test/host/vmm/trust_rig.hpp"
#include <random>

namespace cairn::vmm::test {
namespace {

constexpr u64 microsecond = Rig::tsc_hz / 1'000'000;

TEST_CASE_FIXTURE(Vault, "the registers lead to the channel and to read-only verdicts") {
    CHECK(read_port(select(pci::header::vendor)) == (CAIRN_PCI_DEVICE << 16 | CAIRN_PCI_VENDOR));
    CHECK(read(CAIRN_REGISTER_MAGIC) == CAIRN_MAGIC);
    CHECK(read(CAIRN_REGISTER_VERSION) == CAIRN_VERSION);
    CHECK(read(CAIRN_REGISTER_SOCKETS) == sockets);

    Mapping channel = *mappings.at(read(CAIRN_REGISTER_CHANNEL) * page_size);
    CHECK(channel.memory.address == start.trust.channel.address);
    CHECK(channel.memory.size == socket_channel_size(sockets));
    CHECK(channel.rights == (Rights::read | Rights::write));
    Mapping shown = *mappings.at(read(CAIRN_REGISTER_VERDICTS) * page_size);
    CHECK(shown.memory.address == start.trust.verdicts.address);
    CHECK(shown.rights == Rights::read);
}

TEST_CASE_FIXTURE(Vault, "a start and a reset each begin a life without processes") {
    auto is_empty = [&] {
        return std::ranges::count(verdicts->processes, 0) == CAIRN_MAX_PROCESSES;
    };
    CHECK((is_empty() && verdicts->life == 1 && net_signals == 1));
    u32 process = execute(load(curl, 100));
    write(CAIRN_REGISTER_RESET, 0);
    CHECK((is_empty() && verdicts->life == 2 && net_signals == 2));
    CHECK(fork(process) == 0);
}

TEST_CASE("the kernel has one range for each run of frames, on both sides of the device hole") {
    Rig rig;
    rig.mappings.ranges.clear();
    constexpr u64 ram = 32 * GiB, size = 3 * GiB + 3 * MiB;
    constexpr u32 high = 4 * GiB / page_size, low_end = 3 * GiB / page_size;
    GuestMemory memory({reinterpret_cast<u8*>(ram), size}, platform::device_hole);
    std::vector<trust::Protection::Block> blocks(trust::Protection::block_count(memory));
    CHECK(blocks.size() * GuestTrust::block_size + GuestTrust::fixed_size +
              sizeof(u32) * GuestTrust::max_frames(0) <=
          GuestTrust::storage_size(size, 0));
    trust::Protection protection(memory, ram, blocks.data());
    REQUIRE(protection.map_ram());
    const size_t whole_blocks = rig.mappings.ranges.size();
    CHECK(whole_blocks == align_up(size, large_page_size) / large_page_size);
    CHECK((!rig.mappings.at(3 * GiB) && !rig.mappings.at(4 * GiB + 3 * MiB)));

    Frames frames = frames_from(low_end - 512, 512);
    std::ranges::copy(frames_from(high, 768), std::back_inserter(frames));
    std::mt19937 random(1);
    for (int round = 0; round <= 100; ++round) {
        for (int change = 0; change < 3; ++change) {
            std::span some = std::span(frames).subspan(random() % frames.size());
            bool protects = random() % 2;
            for (u32 frame : some.first(std::min<size_t>(some.size(), 1 << random() % 10)))
                protects ? protection.protect(frame) : protection.unprotect(frame);
        }
        for (u32 frame : round == 100 ? frames : Frames())
            protection.unprotect(frame);
        protection.apply(frames);

        size_t cuts = 0, wrong = 0;
        for (u32 frame : frames) {
            auto mapping = rig.mappings.at(frame * page_size);
            wrong += !mapping ||
                     mapping->memory.address != ram + memory.offset_in_ram({frame * page_size}) ||
                     has(mapping->rights, Rights::write) == protection.is_protected(frame);
            cuts +=
                frame % 512 && protection.is_protected(frame) != protection.is_protected(frame - 1);
        }
        REQUIRE(wrong == 0);
        REQUIRE(rig.mappings.ranges.size() == whole_blocks + cuts);
    }
    CHECK(rig.mappings.ranges.size() == whole_blocks);
}

/// vCPU 0 shares its CPU, and so naps when it spins.
struct Interrupts : Vault {
    static constexpr u32 interrupt = Event::interrupt | 0x41;

    Interrupts() : Vault({0, 0}) {
        REQUIRE(write_msr(msr::apic_base, 0xfee0'0d00));
        REQUIRE(write_msr(msr::x2apic + apic::spurious, 0x1ff));
        guest.rflags |= rflags::interrupt;
    }

    void write_vector(u32 offset, u32 value) {
        u32 table = read_port(select(pci::header::bars + 4));
        machine->chipset.write_memory(0, {table + offset}, 4, value);
        exit(Exit::recall);
    }

    void set_up() {
        write_port(select(pci::header::command), 7);
        write_port(select(read_port(select(pci::header::capabilities))), pci::msix::enabled << 16);
        write_vector(0, 0xfee0'0000);
        write_vector(8, 0x41);
    }

    void mask(bool masked) { write_vector(12, masked); }

    void hear_netsvc() {
        badges = bit(net_badge);
        exit(Exit::recall);
    }

    u32 take_interrupt() {
        u32 event = take_event();
        REQUIRE(write_msr(msr::x2apic + apic::end_of_interrupt, 0));
        return event;
    }
};

TEST_CASE_FIXTURE(Interrupts, "netsvc's signals are interrupts, none is lost and none made up") {
    hear_netsvc();
    set_up();
    CHECK(take_interrupt() == 0);
    mask(false);
    CHECK(take_interrupt() == interrupt);

    signalled = true;
    exit(Exit::recall);
    CHECK(take_interrupt() == 0);
    hear_netsvc();
    CHECK(take_interrupt() == interrupt);

    mask(true);
    hear_netsvc();
    CHECK(take_interrupt() == 0);
    mask(false);
    CHECK(take_interrupt() == interrupt);

    badges = bit(net_badge);
    while (badges)
        Rig::run(Exit::pause, {0xf3, 0x90});
    CHECK(signalled);
    exit(Exit::recall);
    CHECK(take_interrupt() == interrupt);
}

/// Netsvc runs in the guest's place as soon as it is signalled, and then goes back to sleep.
struct Sending : Vault {
    static constexpr u64 cost_of_a_request = 3 * microsecond;

    Sending() {
        on_net_signal = [this] { now += cost_of_a_request * std::exchange(unserved, 0); };
    }

    void send_after(u64 delay) {
        if (signalled)
            exit(Exit::recall);
        if (guest.deadline <= now + delay) {
            delay -= guest.deadline - now;
            exit(Exit::deadline);
        }
        now += delay;
        ++unserved;
        if (std::exchange(heard, net_signals) != net_signals)
            shared->requests.produced.awake = 0;
        if (shared->requests.produced.publish(shared->requests.produced.index + 128)) {
            waiting_since = now;
            write(CAIRN_REGISTER_SIGNAL, CAIRN_SOON | backlog << CAIRN_BACKLOG_SHIFT);
        }
    }

    bool is_held() const { return heard == net_signals; }

    unsigned heard = net_signals, unserved = 0, backlog = 0;
    u64 waiting_since = 0;
};

TEST_CASE_FIXTURE(Sending, "a stream shares its signals, and none waits for more than 100 us") {
    for (int count = 0; count < 1000; ++count) {
        send_after(2 * microsecond);
        REQUIRE((!is_held() || guest.deadline <= waiting_since + 100 * microsecond));
    }
    CHECK(net_signals < 30);
    send_after(0);
    REQUIRE(is_held());
    SUBCASE("the deadline passes") {
        exit(Exit::deadline);
    }
    SUBCASE("the guest is in a hurry") {
        write(CAIRN_REGISTER_SIGNAL, CAIRN_NOW);
    }
    SUBCASE("it halts") {
        CHECK_THROWS_AS(Rig::run(Exit::halt, {0xf4}), Asleep);
    }
    CHECK(net_signals == heard + 1);
}

TEST_CASE_FIXTURE(Sending, "slow answers share signals if there are many, and wait at most 1 ms") {
    for (int count = 0; count < 100; ++count) {
        send_after(40 * microsecond);
        REQUIRE(!is_held());
    }
    backlog = 1'000'000;
    unsigned before = net_signals;
    for (int count = 0; count < 200; ++count) {
        send_after(40 * microsecond);
        REQUIRE((!is_held() || guest.deadline <= waiting_since + 1000 * microsecond));
    }
    CHECK(net_signals - before < 20);
}

TEST_CASE_FIXTURE(Sending, "a guest that waits for answers is not held back") {
    bool halts = true;
    SUBCASE("with a halt") {}
    SUBCASE("with a signal") {
        halts = false;
    }
    for (int count = 0; count < 100; ++count) {
        send_after(5 * microsecond);
        REQUIRE(!is_held());
        machine->kick(0);
        halts ? Rig::run(Exit::halt, {0xf4}) : write(CAIRN_REGISTER_SIGNAL, CAIRN_NOW);
    }
}

TEST_CASE_FIXTURE(Sending, "one that spins for them is seldom held back") {
    u64 delay = 0;
    for (int count = 0; count < 2000; ++count) {
        send_after(5 * microsecond);
        if (is_held()) {
            exit(Exit::recall);
            delay += guest.deadline - now;
            exit(Exit::deadline);
        }
    }
    CHECK(delay < 2000 * 5 * microsecond / 10);
}

}  // namespace
}  // namespace cairn::vmm::test
