// Disks, booting, memory, clocks and tables.
#include "test/host/bios/rig.hpp"
#include "vmm/bios/rom.hpp"

#include <doctest/doctest.h>
#include <numeric>

namespace cairn::vmm::test {
namespace {

constexpr u64 packet = 0x600, buffer = 0x8000;
const std::vector<u8> cd_image{0x88, 0, 0, 0, 0, 0, 4, 0, 21};

struct Pc : BiosRig {
    using BiosRig::BiosRig;

    FakeDrive& boot(u64 size = 64 * KiB, bool is_read_only = false) {
        FakeDrive& drive = add_drive(size, 512, is_read_only);
        drive.make_bootable();
        call(0x19);
        return drive;
    }

    /// The status of INT 13h, which must agree with the carry flag.
    u32 status(Registers registers) {
        registers = call(0x13, registers);
        CHECK(registers.carry == (registers.ax >> 8 != 0));
        return registers.ax >> 8;
    }

    u32 transfer(u32 function, u64 sector, u16 count = 1, u8 drive = 0x80, u32 to = buffer) {
        at<std::array<u64, 2>>(packet) = {24 | u64{count} << 16 | u64{to} << 32, sector};
        return status({.ax = function << 8, .dx = drive, .si = packet});
    }
};

TEST_CASE_FIXTURE(Pc, "disks are tried in order, and the one that boots is drive 0x80") {
    add_drive().data[1] = 1;
    add_drive(64 * KiB, 4096).make_bootable();
    add_drive().make_bootable(0);
    add_drive().make_bootable(3);
    add_drive().make_bootable(4);
    call(0x19);
    REQUIRE(entry);
    CHECK(std::tuple(entry->segment, entry->offset, entry->drive) == std::tuple(0, 0x7c00, 0x80));
    CHECK(ram[0x7c00] == 3);
    CHECK(logged.contains("disk0 has no boot sector: its first sector does not end in 55 aa"));
    CHECK(logged.contains("disk1 is left out, because its blocks have 4096 bytes"));
    CHECK(logged.contains("disk2 has no boot sector, only a partition table"));
    for (auto [drive, start] : {std::pair(0x80, 3), {0x81, 0x100}, {0x82, 0}, {0x83, 4}}) {
        CHECK(transfer(0x42, 0, 1, drive) == 0);
        CHECK(at<u16>(buffer) == start);
    }
    CHECK(transfer(0x42, 0, 1, 0x84) == 1);
    CHECK(call(0x13, {.ax = 0x1500, .dx = 0}).ax == 0);
    CHECK(u8(call(0x13, {.ax = 0x0800, .dx = 0x80}).dx) == 4);

    call(0x18);
    CHECK(ram[0x7c00] == 4);
    call(0x18);
    CHECK(ending == Ending::refused);
    CHECK(logged.contains("no disk boots"));
    call(0x19);
    CHECK(ram[0x7c00] == 3);
}

TEST_CASE_FIXTURE(Pc, "the geometry is the partition table's") {
    FakeDrive& drive = add_drive(1000 * 16 * 32 * 512);
    drive.make_bootable();
    // From sector 2,048 to 300,000.
    drive.put(446, {0x80, 0, 1, 4, 0x83, 15, 0x81, 0x49, 0, 8, 0, 0, 0xe1, 0x8b, 4, 0});
    call(0x19);
    Registers geometry = call(0x13, {.ax = 0x0800, .dx = 0x80});
    CHECK(std::pair(geometry.cx, geometry.dx) == std::pair(0xe7e0U, 0x0f01U));
    CHECK(call(0x13, {0x0203, buffer, 0x4981, 0x0f80}).ax == 3);
    CHECK(drive.last.block == 300'000);
    for (u32 wild : {0x0000'0000, 0x0021'0000, 0x0001'1000})
        CHECK(status({0x0201, buffer, wild >> 16, 0x80 | (wild & 0xff00)}) == 1);
    CHECK(status({0x0201, buffer, 0xe8c1, 0x80}) == 4);
    CHECK(status({0x0100}) == 4);

    drive.data[447] = 0xff;
    call(0x19);
    CHECK(call(0x13, {.ax = 0x0800, .dx = 0x80}).dx == 0xfe01);
}

TEST_CASE_FIXTURE(Pc, "the extensions reach every sector of a large disk, and nothing else") {
    constexpr u64 sectors = u64{5} << 32;
    FakeDrive& drive = boot(sectors * 512);
    Registers offer = call(0x13, {.ax = 0x4100, .bx = 0x55aa, .dx = 0x80, .carry = true});
    CHECK(std::tuple(offer.ax, offer.bx, offer.cx, offer.carry) ==
          std::tuple(0x3000, 0xaa55, 1, false));

    at<u64>(packet) = 26;
    CHECK(status({.ax = 0x4800, .dx = 0x80, .si = packet}) == 0);
    CHECK(at<u64>(packet + 16) == sectors);
    CHECK(at<u32>(packet + 24) == 512);
    at<u64>(packet) = 25;
    CHECK(status({.ax = 0x4800, .dx = 0x80, .si = packet}) == 1);

    CHECK(transfer(0x42, sectors - 2, 2) == 0);
    CHECK(drive.last.block == sectors - 2);
    CHECK(transfer(0x42, sectors - 1, 2) == 4);
    CHECK(at<u16>(packet + 2) == 0);
    CHECK(transfer(0x44, ~u64{0}, 2) == 4);
    CHECK(transfer(0x42, 0, 0xffff) == 1);
    for (auto [address, expected] : {std::pair(2 * MiB - 512, 0), {2 * MiB - 511, 1}, {-1, 1}}) {
        at<u64>(packet + 16) = address;
        CHECK(transfer(0x42, 0, 1, 0x80, ~0U) == expected);
    }
    CHECK(ram.back() == 0xaa);
    CHECK(status({.ax = 0x4b01, .dx = 0x80, .si = packet}) == 1);
    state.segment[ds].base = 0xffff'0000;
    CHECK(transfer(0x42, 0) == 1);
}

TEST_CASE_FIXTURE(Pc, "writes reach the disk, and its errors the guest") {
    FakeDrive& drive = boot();
    ram[buffer] = 7;
    CHECK(transfer(0x43, 5) == 0);
    CHECK(status({0x0301, buffer, 7, 0x80}) == 0);
    CHECK(drive.data[5 * 512] + drive.data[6 * 512] == 14);
    drive.fails = true;
    CHECK(transfer(0x42, 5) == 0x20);
    call(0x19);
    CHECK(logged.contains("disk0 cannot be read"));
}

TEST_CASE_FIXTURE(Pc, "a read-only disk is write-protected") {
    boot(64 * KiB, true);
    CHECK(transfer(0x43, 5) == 3);
}

TEST_CASE_FIXTURE(Pc, "a second vCPU's call waits for the first one's disk") {
    boot();
    meanwhile = [](BiosRig& rig) {
        CpuState other = rig.state;
        bios::Call second(other, rig.memory, rig);
        rig.bios->serve(0x13, second);
        rig.logged = second.repeat_by ? "waits" : "runs";
    };
    CHECK(transfer(0x42, 0) == 0);
    CHECK(logged == "waits");
}

TEST_CASE_FIXTURE(Pc, "a CD boots from its first image for a BIOS, and is drive 0xe0") {
    std::vector<u8> placed = cd_image;
    placed[3] = 0x10;
    add_drive().make_cd({cd_image, {0x90, 0, 1}, {0x88, 2}, {0x44}, {0x91, 0, 2}, {0}, placed},
                        0xef);
    call(0x19);
    REQUIRE(entry);
    CHECK(std::tuple(entry->segment, entry->offset, entry->drive) == std::tuple(0x1000, 0, 0xe0));
    CHECK(std::ranges::count(ram, 0xcd) == 2048 + 1);  // And the INT of the timer's stub.
    CHECK(ram[0x10000] == 0xcd);
    CHECK(status({.ax = 0x4b01, .dx = 0xe0, .si = packet}) == 0);
    CHECK(at<u64>(packet) == 0x15'00e0'0013);
    CHECK(transfer(0x42, 17, 1, 0xe0) == 0);
    CHECK(ram[buffer + 1] == 'C');
    CHECK(transfer(0x42, 32, 1, 0xe0) == 4);
    CHECK(transfer(0x43, 17, 1, 0xe0) == 3);
    CHECK(status({0x0201, buffer, 1, 0xe0}) == 1);
}

TEST_CASE("an image that boots both ways is a CD only if it is read-only") {
    for (bool is_read_only : {false, true}) {
        Pc pc;
        FakeDrive& drive = pc.add_drive(64 * KiB, 512, is_read_only);
        drive.make_cd({cd_image});
        drive.make_bootable();
        pc.call(0x19);
        CHECK(pc.entry.value().drive == (is_read_only ? 0xe0 : 0x80));
        drive.data[20 * 2048 + 33] = 2;
        pc.call(0x19);
        CHECK(pc.entry.value().drive == 0x80);
    }
}

TEST_CASE("a CD that cannot boot says why") {
    constexpr u64 catalogue = 20 * 2048, image = catalogue + 32;
    const struct {
        u64 offset;
        std::vector<u8> bytes;
        std::string_view complaint;
    } cases[] = {
        {17 * 2048 + 71, {0xff, 0xff, 0xff, 0xff}, "catalogue that cannot be read"},
        {catalogue + 4, {1}, "damaged"},
        {catalogue, {2, 0, 0xff, 0xff}, "damaged"},
        {image, {0}, "no El Torito image for a BIOS"},
        {image, std::vector<u8>(2048, 0x90), "no El Torito image for a BIOS"},
        {image, std::vector<u8>(2048, 0x44), "no El Torito image for a BIOS"},
        {image + 1, {2}, "floppy or hard disk emulation"},
        {image + 1, {4}, "floppy or hard disk emulation"},
        {image + 2, {0x4f, 0}, "does not fit"},
        {image + 2, {0x81, 0x9f}, "does not fit"},
        {image + 6, {0xff, 0xff}, "does not fit"},
        {image + 6, {0, 0}, "empty"},
        {image + 8, {0, 0, 0, 0x40}, "image that cannot be read"},
    };
    for (const auto& [offset, bytes, complaint] : cases) {
        Pc pc;
        pc.add_drive().make_cd({cd_image});
        pc.drives[0]->put(offset, bytes);
        pc.call(0x19);
        CHECK(pc.ending == Ending::refused);
        CHECK_MESSAGE(pc.logged.contains(complaint), pc.logged);
    }
}

TEST_CASE("each way to ask tells of the same memory") {
    constexpr u32 smap = 0x534d'4150;
    Pc pc(5 * GiB);
    std::vector<std::array<u64, 3>> ranges;
    Registers next{};
    do {
        next = pc.call(0x15, {.ax = 0xe820, .bx = next.bx, .cx = 24, .dx = smap, .di = packet});
        REQUIRE(std::tuple(next.ax, next.cx, next.carry) == std::tuple(smap, 20, false));
        ranges.push_back(pc.at<std::array<u64, 3>>(packet));
    } while (next.bx != 0);
    CHECK(ranges == decltype(ranges){{0, 640 * KiB, 1},
                                     {640 * KiB, 384 * KiB, 2},
                                     {MiB, 3 * GiB - MiB, 1},
                                     {4 * GiB, 2 * GiB, 1}});
    for (Registers wrong : {Registers{0xe820, 4, 20, smap}, {0xe820, 0, 19, smap}, {0xe820, 0, 20}})
        CHECK(pc.call(0x15, wrong).carry);

    Registers sizes = pc.call(0x15, {0xe801});
    CHECK(std::tuple(sizes.ax, sizes.bx, sizes.cx, sizes.dx) ==
          std::tuple(0x3c00, 0xbf00, 0x3c00, 0xbf00));
    CHECK(pc.call(0x15, {0x8800}).ax == 0xfc00);
    CHECK(pc.call(0x12, {0xabcd'0000}).ax == 0xabcd'0000 + 640);
    CHECK(pc.call(0x11).ax == 0x222);
}

TEST_CASE_FIXTURE(Pc, "a block moves only within RAM") {
    auto move = [&](u64 to, u32 words) {
        at<u64>(packet + 16) = buffer << 16;
        at<u64>(packet + 24) = to % (16 * MiB) << 16 | to >> 24 << 56;
        return call(0x15, {.ax = 0x8700, .cx = words, .si = packet}).ax >> 8;
    };
    ram[buffer + 0xffff] = 9;
    CHECK(move(2 * MiB - 64 * KiB, 0x8000) == 0);
    CHECK(ram.back() == 9);
    CHECK(move(2 * MiB - 1, 1) == 2);
    CHECK(move(0xfee0'0000, 1) == 2);
    CHECK(move(MiB, 0x8001) == 2);
}

TEST_CASE_FIXTURE(Pc, "A20 is always on, and its port can reset") {
    CHECK(!call(0x15, {.ax = 0x2401, .carry = true}).carry);
    CHECK(call(0x15, {0x2400}).carry);
    CHECK(call(0x15, {0x2402}).ax == 1);
    chipset.write_port(0x92, 1, 0);
    CHECK(chipset.read_port(0x92, 1) == 2);
    CHECK(chipset.power_request() == PowerRequest::none);
    chipset.write_port(0x92, 1, 3);
    CHECK(chipset.power_request() == PowerRequest::reset);
}

TEST_CASE_FIXTURE(Pc, "a wait lasts its time, however often it is interrupted") {
    for (u64 end : {70 * millisecond, 140 * millisecond}) {
        for (; now <= end; now += 10 * millisecond) {
            call(0x15, {.ax = 0x8600, .cx = 1, .dx = 70'000 - 0x10000});
            CHECK(repeat_by == (now < end ? std::optional(end) : std::nullopt));
        }
        now = end;
    }
}

TEST_CASE_FIXTURE(Pc, "the ticks start at the time of day, and the clock can be read and set") {
    auto read = [&](u32 function) {
        Registers answer = call(0x1a, {function << 8});
        return answer.cx << 16 | answer.dx;
    };
    CHECK(read(0) == 1'573'003);
    CHECK(chipset.read_port(0x21, 1) == 0xfa);
    for (int tick = 0; tick < 38; ++tick)
        call(0x08);
    CHECK(call(0x1a, {0}).ax == 1);
    CHECK(call(0x1a, {0}).ax == 0);
    CHECK(read(0) == 1);

    now += 3 * tsc_hz;
    CHECK(std::pair(read(4), read(2)) == std::pair(0x2024'0229U, 0x0000'0100U));
    call(0x1a, {.ax = 0x0500, .cx = 0x1999, .dx = 0x1231});
    call(0x1a, {.ax = 0x0300, .cx = 0x1234, .dx = 0x5600});
    CHECK(std::pair(read(4), read(2)) == std::pair(0x1999'1231U, 0x1234'5600U));
    CHECK(call(0x1a, {0xb101}).carry);
}

TEST_CASE_FIXTURE(Pc, "a stray interrupt is ended and masked, and a fault ends the guest") {
    call(0x11);
    chipset.write_port(0x21, 1, 0xeb);
    chipset.write_port(0x3f9, 1, 2);
    REQUIRE(chipset.acknowledge_interrupt(0) == 0x0c);
    call(0x0c);
    CHECK(!ending);
    CHECK(chipset.read_port(0x21, 1) == 0xfb);

    at<u32>(stack) = 0x07c0'0012;
    call(0x0c);
    CHECK(ending == Ending::failed);
    CHECK(logged.contains("exception 12 in real mode at 07c0:0012"));
}

TEST_CASE_FIXTURE(Pc, "the power button works at once until a system listens to it") {
    chipset.write_port(0x602, 2, 0x100);
    chipset.press_power_button();
    call(0x11);
    CHECK(!ending);
    chipset.write_port(0x602, 2, 0);
    call(0x11);
    CHECK(ending == Ending::powered_off);
}

TEST_CASE_FIXTURE(Pc, "only the start of a stub, in real mode, is a call") {
    call(0x11);
    auto [offset, segment] = at<std::array<u16, 2>>(4 * 0x13);
    bios::Entry{segment, offset}.apply(state);
    CHECK(bios::Bios::vector_of(state) == 0x13);
    for (u64 rip : {offset + 1, 0xdff0, 0xf000}) {
        CpuState elsewhere = state;
        elsewhere.rip = rip;
        CHECK(!bios::Bios::vector_of(elsewhere));
    }
    state.cr0 |= 1;
    CHECK(!bios::Bios::vector_of(state));
}

TEST_CASE_FIXTURE(Pc, "SMBIOS has room for the longest name") {
    std::string name(max_name_length, 'n');
    bios::install_rom(memory, name);
    const u8* anchor = &ram[0xf0000];
    CHECK(u8(std::accumulate(anchor, anchor + 16, 0)) == 0);
    CHECK(u8(std::accumulate(anchor + 16, anchor + 31, 0)) == 0);
    std::string_view table(&at<char>(at<u32>(0xf0018)), at<u16>(0xf0016));
    CHECK(table.contains(name));
    CHECK(table.ends_with(std::string_view("\x7f\4\3\0\0\0", 6)));
}

}  // namespace
}  // namespace cairn::vmm::test
