#include "test/host/virtio/ahci_rig.hpp"
#include "test/host/virtio/disk_checks.hpp"
#include <numeric>

namespace cairn::vmm::test {
namespace {

using namespace hba;
using block::Operation, block::Status;

constexpr u8 trim = 0x06, read_dma = 0x25, read_log = 0x2f, write_dma = 0x35, flush = 0xea,
             identify = 0xec, set_features = 0xef;
constexpr u32 ok = 0x50, busy = 0x80, aborted = 0x0441, not_found = 0x1041, unreadable = 0x4041;
constexpr u32 d2h = 1, pio_setup = 2, device_bits = 8, bus_error = 1 << 29, file_error = 1 << 30;
constexpr u64 low = 1 * MiB, high = 4 * GiB;

Setup on_ahci(Setup setup) {
    setup.bus = DiskBus::ahci;
    return setup;
}

struct Sata : DiskRig, AhciDriver {
    explicit Sata(const Setup& wanted = {})
        : DiskRig(on_ahci(wanted)), AhciDriver(static_cast<Rig&>(*this)) {
        start();
    }

    /// Returns the task file.
    u32 perform(const Ata& ata, const std::vector<Piece>& data = {}) {
        start();
        commands.clear();
        send(0, ata, data);
        run();
        CHECK(take_interrupt(chipset) == vector);
        CHECK((read(ci) | read(sact)) == (read(tfd) & 1));
        return read(tfd);
    }

    std::array<u16, 256> page(const Ata& ata) {
        REQUIRE(perform(ata, {{low, 2}, {low + 2, 510}}) == ok);
        return peek<std::array<u16, 256>>(low);
    }

    u8 page_sum() { return u8(std::accumulate(&ram[low], &ram[low + 512], 0)); }
    bool has_flushed() const { return commands.back().operation == Operation::flush; }
};

}  // namespace

TEST_CASE_FIXTURE(Sata, "the AHCI controller shows one port with a disk") {
    CHECK(read_configuration(ahci_slot, 8) == 0x0106'0102);
    CHECK(read(cap) == 0xc134'9f00);
    CHECK(read(pi) == 1);
    CHECK(read(vs) == 0x1'0301);
    CHECK(read(sig) == 0x101);
    CHECK(read(ssts) == 0x133);
    CHECK(read(cmd) == 0xc017);
    CHECK(read(ssts + 0x80) == 0);
    CHECK(chipset.read_memory(0, {bar + vs + 1}, 1) == 3);
    CHECK(chipset.read_memory(0, {bar + clb}, 8) == list);
}

TEST_CASE("IDENTIFY gives the serial number, the real block size and what the disk can do") {
    Sata sata({.unit = {2 * MiB, 4096, 0, MiB, 0, MiB}});
    auto words = sata.page({identify});
    CHECK(sata.read(port_is) == pio_setup);
    CHECK(sata.peek<u8>(Sata::frames + 0x2f) == ok);
    CHECK(sata.peek<u32>(Sata::list + 4) == 512);
    CHECK(same(sata.at(low + 20, 20), bytes_of("ew-borto            ")));
    CHECK(sata.page_sum() == 0);
    for (auto [word, value] : {std::pair{60, 512},
                               {75, 31},
                               {76, 0x10e},
                               {82, 0x28},
                               {83, 0x7400},
                               {84, 0x4060},
                               {85, 0x28},
                               {86, 0x3400},
                               {87, 0x4060},
                               {88, 0x407f},
                               {100, 512},
                               {106, 0x5000},
                               {117, 2048},
                               {169, 0}})
        CHECK(words[word] == value);

    CHECK(sata.perform({read_dma, 3, 2}, {{high, 8192}}) == ok);
    CHECK(same(sata.at(high, 8192), sata.sectors(24, 8192)));
}

TEST_CASE_FIXTURE(Sata, "settings show in IDENTIFY, and those that the disk lacks are refused") {
    CHECK(perform({set_features, 0, 0x22, 3}) == ok);
    CHECK(perform({0xc6, 0, 8}) == ok);
    for (Ata lacking : {Ata{set_features, 0, 0x47, 3},
                        {set_features, 0, 0x10, 3},
                        {set_features, 0, 0, 0x10},
                        {0xc6, 0, 3},
                        {0xc6, 0, 32},
                        {0xb0},
                        {0xa1},
                        {read_log, 0x30, 1},
                        {read_log, 0x10, 2}})
        CHECK(perform(lacking, {{low, 1024}}) == aborted);
    auto words = page({identify});
    CHECK(words[59] == 0x108);
    CHECK(words[63] == 0x407);
    CHECK(words[88] == 0x7f);
    CHECK(page({read_log, 0, 1})[0x10] == 1);
    CHECK(perform({0xe5}) == ok);
    CHECK(peek<u8>(frames + 0x4c) == 0xff);
    CHECK(logged.empty());
}

TEST_CASE("each kind of read and write moves its sectors") {
    Sata sata(either_mode());
    for (auto [reads, writes] : {std::pair<u8, u8>{0x20, 0x30},
                                 {0xc4, 0xc5},
                                 {0xc8, 0xca},
                                 {0x24, 0x34},
                                 {0x29, 0x39},
                                 {0x25, 0x35},
                                 {0x60, 0x61}}) {
        bool is_short = reads == 0x20 || reads > 0xc0;
        Ata ata{writes, reads, 256};  // The bits above 28 and 8 do not count in a short one.
        ata.lba |= is_short ? bit(30) : 0;
        ata.count = is_short ? 0x700 : ata.count;
        if (reads == 0x60)
            ata = Ata::queued(true, 0, reads, 256);
        Data data = noise(128 * KiB, reads);
        sata.fill(low, data);
        CHECK(sata.perform(ata, {{low, MiB}}) == ok);
        CHECK(same(sata.sectors(reads, data.size()), data));
        CHECK(!sata.has_flushed());
        ata.command = reads;
        CHECK(sata.perform(ata, {{high, MiB}}) == ok);
        CHECK(same(sata.at(high, data.size()), data));
        CHECK(sata.peek<u64>(high + data.size()) == 0);
    }
    CHECK(same(sata.window, Data(MiB)) == sata.setup.is_direct);
    CHECK(sata.perform({0x42, 4095, 1}) == ok);
}

TEST_CASE("any table of regions moves the same bytes, however long it is") {
    Sata sata(either_mode());
    std::mt19937_64 random(2);
    for (unsigned round = 0; round < 24; ++round) {
        u16 count = u16(1 + random() % 1500);
        u64 sector = random() % 2000, address = high, step = round % 3 ? 2 : 512;
        Data data = noise(512 * count, round), after;
        std::vector<Piece> table;
        for (u64 done = 0; done < data.size(); address += table.back().size + 4) {
            u64 size = std::min(step * (1 + random() % (1024 / step)), data.size() - done);
            table.push_back({address, u32(size)});
            sata.fill(address, Bytes(data).subspan(done, size));
            done += size;
        }
        REQUIRE(sata.perform({round % 2 ? read_dma : write_dma, sector, count}, table) == ok);
        for (Piece piece : table)
            std::ranges::copy(sata.at(piece.address, piece.size), std::back_inserter(after));
        REQUIRE(same(after, sata.sectors(sector, data.size())));
        REQUIRE(same(after, data) == (round % 2 == 0));
        REQUIRE(sata.peek<u32>(Sata::list + 4) == data.size());
    }
}

TEST_CASE_FIXTURE(Sata, "a write that must be stable ends with one flush") {
    std::vector<Piece> table(600, {high, 512});
    Ata forced = Ata::queued(true, 0, 0, 600);
    forced.device |= 0x80;
    for (Ata ata : {forced,
                    {0x3d, 0, 600},
                    {0xce, 0, 600},
                    {flush},
                    {0xe7},
                    {0xe0},
                    {0xe6},
                    {set_features, 0, 0, 0x82},
                    {write_dma, 0, 600}}) {
        CHECK(perform(ata, table) == ok);
        CHECK(has_flushed());
        CHECK(std::ranges::count(commands, Operation::flush, &block::Command::operation) == 1);
    }
    CHECK(page({identify})[85] == 8);
    CHECK(perform({set_features, 0, 0, 2}) == ok);
    CHECK(perform({write_dma, 0, 1}, table) == ok);
    CHECK(!has_flushed());
}

TEST_CASE_FIXTURE(Sata, "TRIM discards just its ranges") {
    CHECK(page({identify})[169] == 1);
    fill(low, Data(512));
    poke(low, bit(48 + 3) | 16);
    poke(low + 8, u64{77});
    poke(low + 1016, bit(48) | 4095);
    CHECK(perform({trim, 0, 2, 1}, {{low, 6}, {low + 6, 1018}}) == ok);
    REQUIRE(commands.size() == 2);
    CHECK(commands[0].operation == Operation::discard);
    CHECK(commands[0].offset + commands[0].size == 24 * 512);
    CHECK(commands[1].offset + commands[1].size == 2 * MiB);
    poke(low, bit(49) | 4095);
    CHECK(perform({trim, 0, 2, 1}, {{low, 1024}}) == not_found);
    CHECK(perform({trim, 0, 9, 1}, {{low, 8192}}) == aborted);
    CHECK(commands.empty());
}

TEST_CASE("a bad command fails, and never reaches blksvc") {
    Sata sata(either_mode());
    auto refusal = [&](const Ata& ata, const std::vector<Piece>& data) {
        u32 file = sata.perform(ata, data);
        CHECK(sata.commands.empty());
        CHECK((sata.read(port_is) & file_error));
        return file;
    };
    CHECK(refusal({read_dma, 4095, 2}, {{low, 1024}}) == not_found);
    CHECK(refusal({read_dma, bit(47), 1}, {{low, 512}}) == not_found);
    CHECK(refusal({read_dma, 0, 0}, {{low, MiB}}) == not_found);
    CHECK(refusal({0xc8, 0, 1, 0, 0x41}, {{low, 512}}) == not_found);
    CHECK(refusal({0x42, 4096, 1}, {}) == not_found);
    CHECK(refusal({0xc8, 1, 1, 0, 0}, {{low, 512}}) == aborted);
    CHECK(refusal({write_dma, 0, 2}, {{low, 1022}}) == aborted);
    CHECK(refusal({write_dma, 0, 1}, {}) == aborted);
    CHECK(refusal({write_dma, 0, 1}, std::vector<Piece>(512, {low, 1})) == aborted);
    CHECK(refusal({read_dma, 0, 1}, {{2 * MiB - 256, 512}}) == aborted);
    CHECK(refusal({identify}, {{~u64{255}, 512}}) == aborted);
    CHECK(refusal(Ata::queued(false, 1, 0, 1), {{low, 512}}) == aborted);
    CHECK(sata.perform({read_dma, 4095, 1}, {{low, 512}, {3 * GiB, 512}}) == ok);

    sata.start();
    sata.write(clb, 3 * GiB);
    sata.write(ci, 1);
    CHECK(sata.read(port_is) == bus_error);
}

TEST_CASE("a read-only SATA disk refuses all changes") {
    Sata sata({.unit = {2 * MiB, 512, block::Unit::read_only, MiB, MiB, MiB}});
    CHECK(sata.page({identify})[169] == 0);
    for (Ata ata : {Ata{write_dma, 0, 1}, Ata::queued(true, 0, 0, 1), {trim, 0, 1, 1}}) {
        CHECK(sata.perform(ata, {{low, 512}}) == aborted);
        CHECK(sata.commands.empty());
    }
    CHECK(sata.perform({read_dma, 0, 1}, {{low, 512}}) == ok);
}

TEST_CASE("queued commands run together, end in any order and outlive blksvc") {
    Sata sata(either_mode());
    for (u8 tag = 0; tag < 32; ++tag)
        sata.send(tag, Ata::queued(false, tag, 9 * tag, 8), {{high + tag * page_size, 4096}});
    CHECK(sata.read(ci) == 0);
    sata.fill(Sata::tables, Data(16 * KiB, 0x66));
    sata.start_server();
    sata.deliver();
    REQUIRE(sata.fetch() == 32);
    sata.answer(5);
    sata.deliver();
    CHECK(sata.read(sact) == ~0x20U);
    CHECK(sata.peek<u64>(Sata::frames + 0x58) == 0x20'0050'40a1);
    CHECK(take_interrupt(sata.chipset) == Sata::vector);
    sata.run();
    CHECK(take_interrupt(sata.chipset) == 0);
    CHECK(sata.read(sact) == 0);
    CHECK(sata.read(port_is) == device_bits);
    for (u64 tag = 0; tag < 32; ++tag)
        CHECK(same(sata.at(high + tag * page_size, 4096), sata.sectors(9 * tag, 4096)));
}

TEST_CASE_FIXTURE(Sata, "other commands run alone, in the order in which they were issued") {
    send(9, Ata::queued(true, 9, 0, 1), {{low, 512}});
    send(9, Ata::queued(true, 9, 0, 1), {{low, 512}});
    send(7, {flush});
    send(2, {read_dma, 0, 1}, {{low, 512}});
    for (Operation next : {Operation::write, Operation::write, Operation::flush, Operation::read}) {
        REQUIRE(fetch() == 1);
        CHECK(commands.back().operation == next);
        CHECK(read(tfd) == (next == Operation::write ? ok : busy));
        answer();
        deliver();
    }
    CHECK(read(ci) == 0);
}

TEST_CASE_FIXTURE(Sata,
                  "a queued command that fails is named in the log, once the rest have ended") {
    send(3, Ata::queued(false, 3, 0x123, 1), {{low, 512}});
    send(4, Ata::queued(false, 4, 0, 1), {{high, 512}});
    REQUIRE(fetch() == 2);
    answer(0, Status::io_error);
    deliver();
    send(5, Ata::queued(false, 5, 0, 1), {{high, 512}});
    CHECK(read(port_is) == 0);
    run();
    CHECK(commands.size() == 2);
    CHECK(read(port_is) == (file_error | device_bits));
    CHECK(read(tfd) == unreadable);
    CHECK(read(sact) == 0x28);
    write(cmd, fre);
    CHECK(!(read(cmd) & cr));
    CHECK((read(sact) | read(ci)) == 0);
    page({read_log, 0x10, 1});
    CHECK(peek<u64>(low) == 0x4000'0123'4041'0003);
    CHECK(page_sum() == 0);
    CHECK(page({0x47, 0x10, 1})[0] == 0x80);
    CHECK(read(port_is) == d2h);
}

TEST_CASE("nothing touches RAM once the port has stopped, and no write overtakes a dropped one") {
    Sata sata(either_mode());
    struct Way {
        u32 offset, value, shown_in, still_running;
    };
    for (Way way : {Way{cmd, fre, cmd, cr}, {ghc, 1, ghc, 1}, {sctl, 1, tfd, busy}}) {
        for (bool server_dies : {false, true}) {
            std::ranges::fill(sata.at(high, 2 * MiB), 0);
            sata.send(0, Ata::queued(true, 0, 0, 1), {{low, 512}});
            sata.send(1, Ata::queued(false, 1, 0, 4096), {{high, 2 * MiB}});
            CHECK(sata.fetch() > 1);
            sata.write(way.offset, way.value);
            sata.write(sctl, 0);
            CHECK(bool(sata.read(way.shown_in) & way.still_running) == sata.setup.is_direct);
            take_interrupt(sata.chipset);
            if (server_dies)
                sata.start_server();
            if (sata.setup.is_direct)
                sata.run();
            CHECK(!(sata.read(way.shown_in) & way.still_running));

            sata.start();
            size_t held = sata.fetch();
            sata.send(0, {write_dma, 0, 1}, {{low, 512}});
            CHECK((held == 0 || sata.fetch() == held));
            Data before = sata.ram;
            sata.run();
            CHECK(sata.read(port_is) == d2h);
            CHECK(sata.read(ci) == 0);
            CHECK(same(sata.at(high, 2 * MiB), Bytes(before).subspan(2 * MiB)));
        }
    }
    CHECK(sata.perform({read_dma, 0, 4096}, {{high, 2 * MiB}}) == ok);
    CHECK(same(sata.at(high, 2 * MiB), sata.image));
}

TEST_CASE_FIXTURE(Sata, "a driver that resets the port while blksvc is away finds the disk again") {
    send(0, {flush});
    write(ghc, 1);
    start();
    send(0, {identify}, {{low, 512}});
    CHECK(read(port_is) == pio_setup);
}

TEST_CASE_FIXTURE(Sata, "each kind of reset ends with the disk's signature") {
    auto has_signed = [&] {
        bool result = peek<u64>(frames + 0x40) == 0x1'0150'0034 && peek<u8>(frames + 0x4c) == 1;
        poke(frames + 0x40, u64{0});
        return result;
    };
    CHECK(has_signed());
    write(sctl, 0x301);
    CHECK(read(ssts) == 0);
    write(sctl, 0x300);
    CHECK(has_signed());
    for (u64 resets : {4, 0}) {
        prepare(0, {0});
        poke(tables, std::array<u64, 2>{0x27, resets << 56});
        write(ci, 1);
        CHECK(read(ci) == 0);
        CHECK(u8(read(tfd)) == (resets ? busy : ok));
        CHECK(has_signed() == !resets);
    }
    write(ghc, 3);
    CHECK(read(ghc) == 0x8000'0000);
    CHECK((read(ie) | read(cmd)) == 6);
    CHECK(!has_signed());
    start();
    CHECK(has_signed());
}

TEST_CASE_FIXTURE(Sata, "an event interrupts until it is cleared, by message or by pin") {
    auto pin = [&] { return bool(read_configuration(ahci_slot, 6, 2) & 8); };
    CHECK(perform({flush}) == ok);
    CHECK(read(is) == 1);
    write(is, 1);
    CHECK(take_interrupt(chipset) == vector);
    configure(read_configuration(ahci_slot, 0x34, 1), 0);
    for (u32 gate : {ie, ghc}) {
        CHECK(pin());
        write(gate, 0);
        CHECK(!pin());
        write(gate, 2 | (gate == ie));
    }
    write(port_is, d2h);
    CHECK(!pin());
    CHECK(read(is) == 0);
    CHECK(take_interrupt(chipset) == 0);
}

TEST_CASE_FIXTURE(Sata, "without bus mastering, or while quiesced, no command begins") {
    configure(4, 2);
    send(0, {read_dma, 0, 1}, {{low, 512}});
    controller->set_quiesced(true);
    configure(4, 6);
    CHECK(fetch() == 0);
    controller->set_quiesced(false);
    CHECK(fetch() == 1);
    configure(4, 2);
    run();
    CHECK(read(port_is) == bus_error);
    CHECK(read(ci) == 1);
    CHECK(peek<u64>(low) == 0);
}

}  // namespace cairn::vmm::test
